#include "proto/error.h"

#include <stdio.h>
#include <string.h>

bool error_set(struct error *error, enum code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->code = code;
    error->hint[0] = '\0';
    return false;
}

bool error_hint(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->hint, sizeof error->hint, format, arguments);
    va_end(arguments);
    return false;
}

bool error_limit_named(struct error *error, enum code code, const char *what, const char *constant)
{
#define X(constant, name, value) {#constant, name, value},
    static const struct {
        const char *constant, *name;
        size_t value;
    } limits[] = {LIMITS(X)};
#undef X
    size_t i = 0;
    while (i + 1 < COUNT(limits) && strcmp(limits[i].constant, constant) != 0)
        i++;
    return error_set(error, code, "%s: over the limit %s (%zu)", what, limits[i].name,
                     limits[i].value);
}
