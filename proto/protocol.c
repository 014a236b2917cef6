#include "proto/protocol.h"

#include <stdio.h>
#include <string.h>

word_list code_words = {"ok",          "bad_request", "too_large",   "compile_failed",
                        "link_failed", "timeout",     "worker_died", "busy",
                        "unavailable", "denied",      NULL};
word_list tier_words = {"memory", "disk", "seed", "remote", "joined", "miss", NULL};
word_list tenant_words = {"user", "secret", "container", "connection", NULL};
word_list input_type_words = {"cuda", "ptx", "cubin", "ltoir", "fatbin", "object", "library", NULL};
word_list emit_words = {"cubin", "ptx", "ltoir", "relocatable", "fatbin", NULL};
word_list progress_words = {"running", "done", "not_kept", NULL};
word_list listed_kinds = {"nvcc", "ptxas", "triton", "inductor", "jax", "driver", NULL};

int word_find(word_list words, const char *word)
{
    for (int i = 0; words[i]; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    return -1;
}

bool kind_name_is_valid(const char *name)
{
    size_t size = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.");
    /* In `stats`, the kinds lie beside a member "state". */
    return size && size <= LIMIT_KIND_BYTES && !name[size] && strcmp(name, "state") != 0;
}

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
