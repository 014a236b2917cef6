#include "proto/arch.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "util/text.h"

static bool skip_prefix(const char **text, const char *prefix)
{
    if (strncasecmp(*text, prefix, strlen(prefix)) != 0)
        return false;
    *text += strlen(prefix);
    *text += **text == '_' || **text == '-';
    return true;
}

bool arch_parse(const char *text, struct arch *arch)
{
    struct arch parsed = {0};
    text += strspn(text, " ");
    if (!skip_prefix(&text, "sm"))
        parsed.virtual = skip_prefix(&text, "compute");
    size_t digits = strspn(text, "0123456789");
    bool dotted = text[digits] == '.' && isdigit((unsigned char)text[digits + 1]);
    if (digits == 0 || *text == '0' || digits + dotted < 2 || digits + dotted > 4)
        return false;
    for (const char *end = text + digits + (dotted ? 2 : 0); text < end; text++)
        if (*text != '.')
            parsed.number = parsed.number * 10 + (unsigned)(*text - '0');
    if ((*text | 0x20) == 'a' || (*text | 0x20) == 'f')
        parsed.suffix = (char)(*text++ | 0x20);
    if (text[strspn(text, " ")] != '\0')
        return false;
    *arch = parsed;
    return true;
}

struct arch_name arch_name(struct arch arch)
{
    struct arch_name name = {""};
    char *at = stpcpy(name.text, arch.virtual ? "compute_" : "sm_");
    unsigned place = 1;
    while (arch.number / place >= 10)
        place *= 10;
    for (; place; place /= 10)
        *at++ = (char)('0' + arch.number / place % 10);
    *at = arch.suffix;
    return name;
}

bool arch_equal(struct arch a, struct arch b)
{
    return a.number == b.number && a.suffix == b.suffix && a.virtual == b.virtual;
}

bool arch_serves(struct arch arch, unsigned number)
{
    if (arch.suffix == 'a')
        return arch.number == number;
    bool any_later = arch.virtual && !arch.suffix;
    return arch.number <= number && (any_later || arch.number / 10 == number / 10);
}

const char *arch_option_value(const char *option, bool *follows)
{
    static const char *const names[] = {"-arch", "--gpu-architecture"};
    option += strspn(option, WHITE_SPACE); /* as NVRTC does */
    for (size_t i = 0; i < COUNT(names); i++) {
        if (!text_starts_with(option, names[i]))
            continue;
        const char *rest = option + strlen(names[i]);
        size_t gap = strspn(rest, WHITE_SPACE "=");
        if (gap || !*rest) {
            *follows = !rest[strspn(rest, WHITE_SPACE)];
            return rest + gap;
        }
    }
    return NULL;
}
