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
char *memory_vprintf(const char *format, va_list arguments) PRINTF_LIKE(1, 0);
/* buffer_move() for a buffer that must be whole. */
struct buffer memory_take(struct buffer *buffer);
/* Fills at most 256 bytes from the kernel's generator. */
void memory_randomize(void *data, size_t size);
