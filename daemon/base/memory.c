#include "daemon/base/memory.h"

#include <stdalign.h>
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

PRINTF_LIKE(1, 0) static char *memory_vprintf(const char *format, va_list arguments)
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

enum {
    ARENA_CHUNK = 8192
};

struct owned {
    struct owned *next;
    void (*release)(void *);
    void *object;
};

struct arena {
    unsigned holders;
    struct owned *owned;
    char *next, *end;
    alignas(max_align_t) char first[ARENA_CHUNK];
};

struct arena *arena_new(void)
{
    struct arena *arena = memory_resize(NULL, 1, sizeof *arena);
    arena->holders = 1;
    arena->owned = NULL;
    arena->next = arena->first;
    arena->end = arena->first + ARENA_CHUNK;
    return arena;
}

struct arena *arena_hold(struct arena *arena)
{
    arena->holders++;
    return arena;
}

void arena_release(struct arena *arena)
{
    if (!arena || --arena->holders)
        return;
    for (struct owned *owned = arena->owned, *next; owned; owned = next) {
        next = owned->next; /* a chunk's note lies in that chunk */
        owned->release(owned->object);
    }
    free(arena);
}

void *arena_take(struct arena *arena, size_t size)
{
    size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (size > (size_t)(arena->end - arena->next)) {
        size_t chunk_size = size + ARENA_CHUNK;
        arena->next = memory_resize(NULL, 1, chunk_size);
        arena->end = arena->next + chunk_size;
        arena_own(arena, free, arena->next);
    }
    arena->next += size;
    return arena->next - size;
}

void *arena_zeroed(struct arena *arena, size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total))
        memory_exhausted();
    return memset(arena_take(arena, total), 0, total);
}

char *arena_text(struct arena *arena, struct bytes text)
{
    char *copy = arena_take(arena, text.size + 1);
    *(char *)mempcpy(copy, text.data, text.size) = '\0';
    return copy;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = memory_vprintf(format, arguments);
    va_end(arguments);
    arena_own(arena, free, text);
    return text;
}

void arena_own(struct arena *arena, void (*release)(void *), void *object)
{
    struct owned *owned = arena_take(arena, sizeof *owned);
    *owned = (struct owned){arena->owned, release, object};
    arena->owned = owned;
}

struct blob *blob_new(struct bytes bytes)
{
    struct blob *blob = memory_resize(NULL, 1, sizeof *blob + bytes.size);
    blob->holders = 1;
    blob->size = bytes.size;
    memcpy(blob->data, bytes.data, bytes.size);
    return blob;
}

struct blob *blob_hold(struct blob *blob)
{
    if (blob)
        blob->holders++;
    return blob;
}

void blob_release(struct blob *blob)
{
    if (blob && --blob->holders == 0)
        free(blob);
}
