#include "daemon/worker/standins/text.h"

#include <string.h>

void text_add_each(struct buffer *out, const char *words, const char *pattern)
{
    for (size_t length; (length = strcspn(words += strspn(words, " "), " ")); words += length) {
        for (const char *at = pattern; *at; at++) {
            if (*at == '@')
                buffer_add(out, words, length);
            else
                buffer_add_char(out, *at);
        }
    }
}
