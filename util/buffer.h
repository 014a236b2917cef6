/* A growing buffer to write into and a bounds-checked reader to parse with.
 *
 * Both remember their first failure, so a caller writes or reads a whole record and checks once.
 * Numbers are little-endian. A "sized" item is a 64-bit length, the bytes and a NUL, so that a
 * reader can hand it out as a C string without a copy. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(at, first) __attribute__((format(printf, at, first)))

/* Somebody else's bytes. */
struct bytes {
    const char *data;
    size_t size;
};

struct bytes bytes_of(const char *text);
bool bytes_equal(struct bytes a, struct bytes b);
bool bytes_start_with(struct bytes bytes, const char *prefix);
bool bytes_contain(struct bytes bytes, const char *text);
struct bytes bytes_after(struct bytes bytes, size_t skipped);
/* Takes a line and its newline from the front of `rest`, and returns the line without that. */
struct bytes bytes_take_line(struct bytes *rest);
/* Takes a text from the front of a list in which a NUL ends each. NULL at the end. */
const char *bytes_take_string(struct bytes *rest);
/* FNV-1a: the same in every release, and no defence against an enemy. */
uint64_t bytes_checksum(struct bytes bytes);
bool text_starts_with(const char *text, const char *prefix);

/* Zero is an empty buffer. */
struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed; /* memory ran out, and the contents are cut */
};

void buffer_free(struct buffer *buffer);
/* Room for `extra` bytes and a NUL at the end, or NULL. The caller adds what it used to `size`. */
char *buffer_reserve(struct buffer *buffer, size_t extra);
/* Returns the contents and leaves the buffer empty. */
struct buffer buffer_move(struct buffer *buffer);
struct bytes buffer_bytes(const struct buffer *buffer);
/* The contents as a C string, valid until the next write. */
const char *buffer_text(struct buffer *buffer);
void buffer_drop_front(struct buffer *buffer, size_t size);

void buffer_add(struct buffer *buffer, const void *data, size_t size);
void buffer_add_bytes(struct buffer *buffer, struct bytes bytes);
void buffer_add_text(struct buffer *buffer, const char *text);
/* With its NUL, for bytes_take_string(). */
void buffer_add_string(struct buffer *buffer, const char *text);
void buffer_add_char(struct buffer *buffer, char c);
void buffer_add_decimal(struct buffer *buffer, uint64_t number);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
void buffer_add_u32(struct buffer *buffer, uint32_t number);
void buffer_add_u64(struct buffer *buffer, uint64_t number);
void buffer_add_sized(struct buffer *buffer, struct bytes bytes);
/* Appends what `fd` still holds. False, with errno set, on failure or past `limit` (EFBIG). */
bool buffer_read(struct buffer *buffer, int fd, size_t limit);
/* The same for the file at `path`. */
bool buffer_read_file(struct buffer *buffer, const char *path, size_t limit);
/* Writes all of `bytes`, also to a descriptor that does not block. False, with errno set, if not.
 */
bool bytes_write(int fd, struct bytes bytes);
/* Into the file at `path`, which is made or emptied first. */
bool bytes_write_file(const char *path, struct bytes content);

struct reader {
    struct bytes left;
    bool failed; /* a read went past the end; it and all later ones gave zero or "" */
};

struct bytes reader_bytes(struct reader *reader, size_t size);
void reader_copy(struct reader *reader, void *out, size_t size);
uint32_t reader_u32(struct reader *reader);
uint64_t reader_u64(struct reader *reader);
struct bytes reader_sized(struct reader *reader);
/* A count of items that take `smallest` bytes or more each; fails if they cannot all follow. */
size_t reader_count(struct reader *reader, size_t smallest);
/* Whether every read succeeded and nothing is left. */
bool reader_done(const struct reader *reader);
