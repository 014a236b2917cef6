#include "daemon/base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void memory_exhausted(void)
{
    fputs("cupjd: out of memory\n", stderr);
    abort();
}

static void *must(void *memory)
{
    if (!memory)
        memory_exhausted();
    return memory;
}

void *memory_zeroed(size_t count, size_t size)
{
    return must(calloc(count ? count : 1, size));
}

void *memory_resize(void *old, size_t count, size_t size)
{
    return must(reallocarray(old, count ? count : 1, size));
}

char *memory_text(struct bytes text)
{
    return must(strndup(text.data, text.size));
}

char *memory_vprintf(const char *format, va_list arguments)
{
    char *text;
    return must(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *memory_printf(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = memory_vprintf(format, arguments);
    va_end(arguments);
    return text;
}

struct buffer memory_take(struct buffer *buffer)
{
    if (buffer->failed)
        memory_exhausted();
    return buffer_move(buffer);
}

void memory_randomize(void *data, size_t size)
{
    if (getentropy(data, size) != 0)
        abort();
}
