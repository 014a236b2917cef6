/* Memory that is freed all at once, when its last holder lets go. */
#pragma once

#include "daemon/base/memory.h"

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
