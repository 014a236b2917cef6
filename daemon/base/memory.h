/* Memory in the daemon and its workers. Running out of it aborts; the limits keep that far off. */
#pragma once

#include "util/buffer.h"

#define NEW(type) ((type *)memory_zeroed(1, sizeof(type)))
#define OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

_Noreturn void memory_exhausted(void);
void *memory_zeroed(size_t count, size_t size) __attribute__((returns_nonnull));
void *memory_resize(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *memory_text(struct bytes text) __attribute__((returns_nonnull));
char *memory_printf(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
/* buffer_move() for a buffer that must be whole. */
struct buffer memory_take(struct buffer *buffer);
/* Fills at most 256 bytes from the kernel's generator. */
void memory_randomize(void *data, size_t size);

/* Memory that is freed all at once, when its last holder lets go. */
struct arena;

struct arena *arena_new(void);
struct arena *arena_hold(struct arena *arena);
void arena_release(struct arena *arena);
void *arena_zeroed(struct arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *arena_take(struct arena *arena, size_t size) __attribute__((returns_nonnull));
/* A copy with a NUL after it. */
char *arena_text(struct arena *arena, struct bytes text) __attribute__((returns_nonnull));
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
/* Calls release(object) when the arena goes, last first. */
void arena_own(struct arena *arena, void (*release)(void *), void *object);

/* Bytes with several holders. */
struct blob {
    unsigned holders;
    size_t size;
    char data[];
};

struct blob *blob_new(struct bytes bytes);
struct blob *blob_hold(struct blob *blob);
void blob_release(struct blob *blob);
