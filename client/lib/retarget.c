/* Points a request that is already made at another architecture. */
#include <string.h>

#include "client/lib/request.h"
#include "proto/arch.h"

/* Keeps all of `old` up to its number: the option's spelling, and sm_ or compute_, are in the key.
 */
static void add_renumbered(cupj_request *request, const char *old, const char *arch)
{
    struct buffer option = {0};
    buffer_add(&option, old, strcspn(old, "0123456789"));
    struct arch parsed = {0};
    bool known = arch_parse(arch, &parsed);
    struct arch_name name = arch_name(parsed);
    buffer_add_text(&option, known ? strchr(name.text, '_') + 1 : arch); /* NVRTC refuses that */
    request_add(request, ITEM_OPTION, "", buffer_bytes(&option));
    request->items.failed |= option.failed;
    buffer_free(&option);
}

void cupj_retarget(cupj_request *request, const char *arch)
{
    if (!request || !arch || request->items.failed)
        return;
    const char *exact_text = request_field(request, FIELD_EXACT);
    bool exact = false, is_value = false;
    if (exact_text)
        parse_boolean(exact_text, &exact);

    struct buffer old = buffer_move(&request->items);
    struct item item;
    for (struct reader items = {buffer_bytes(&old), false}; item_next(&items, &item);) {
        bool follows = false;
        bool is_arch =
            item.tag == ITEM_OPTION && (arch_option_value(item.value.data, &follows) || is_value);
        is_value = follows;
        if (exact && is_arch && !is_value)
            add_renumbered(request, item.value.data, arch);
        else if (exact || !(is_arch || item.tag == ITEM_ARCH))
            request_add(request, item.tag, item.key, item.value);
    }
    buffer_free(&old);
    if (!exact)
        cupj_add_arch(request, arch);
}
