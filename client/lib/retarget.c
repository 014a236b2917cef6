/* Points a request that is already made at another architecture. */
#include <ctype.h>
#include <string.h>

#include "client/lib/request.h"

static const char *const arch_options[] = {"-arch", "--gpu-architecture"};

/* The length of the name, if `option` is the one for the architecture; or 0. */
static size_t arch_option_length(const char *option)
{
    for (size_t i = 0; i < COUNT(arch_options); i++)
        if (text_starts_with(option, arch_options[i]))
            return strlen(arch_options[i]);
    return 0;
}

/* Keeps all of `old` up to its number: the option's spelling, and sm_ or compute_, are in the key.
 */
static void add_renumbered(cupj_request *request, const char *old, const char *arch)
{
    struct buffer option = {0};
    buffer_add(&option, old, strcspn(old, "0123456789"));
    for (const char *c = arch + strcspn(arch, "0123456789"); *c; c++)
        if (*c != '.')
            buffer_add_char(&option, (char)tolower((unsigned char)*c));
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
        size_t length = item.tag == ITEM_OPTION ? arch_option_length(item.value.data) : 0;
        bool is_arch = length || (is_value && item.tag == ITEM_OPTION);
        is_value = length && length == item.value.size;
        if (exact && is_arch && !is_value)
            add_renumbered(request, item.value.data, arch);
        else if (exact || !(is_arch || item.tag == ITEM_ARCH))
            request_add(request, item.tag, item.key, item.value);
    }
    buffer_free(&old);
    if (!exact)
        cupj_add_arch(request, arch);
}
