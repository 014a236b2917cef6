#include "util/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied as they lie");

struct bytes bytes_of(const char *text)
{
    return (struct bytes){text, strlen(text)};
}

bool bytes_equal(struct bytes a, struct bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

bool bytes_start_with(struct bytes bytes, const char *prefix)
{
    size_t size = strlen(prefix);
    return bytes.size >= size && (size == 0 || memcmp(bytes.data, prefix, size) == 0);
}

bool bytes_contain(struct bytes bytes, const char *text)
{
    return bytes.size && memmem(bytes.data, bytes.size, text, strlen(text));
}

struct bytes bytes_after(struct bytes bytes, size_t skipped)
{
    if (skipped >= bytes.size)
        return bytes_of("");
    return (struct bytes){bytes.data + skipped, bytes.size - skipped};
}

struct bytes bytes_take_line(struct bytes *rest)
{
    const char *end = memchr(rest->data, '\n', rest->size);
    struct bytes line = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = bytes_after(*rest, line.size + 1);
    return line;
}

const char *bytes_take_string(struct bytes *rest)
{
    if (!rest->size)
        return NULL;
    const char *text = rest->data;
    *rest = bytes_after(*rest, strlen(text) + 1);
    return text;
}

uint64_t bytes_checksum(struct bytes bytes)
{
    uint64_t sum = 0xCBF29CE484222325;
    for (size_t i = 0; i < bytes.size; i++)
        sum = (sum ^ (uint8_t)bytes.data[i]) * 0x100000001B3;
    return sum;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

char *buffer_reserve(struct buffer *buffer, size_t extra)
{
    if (buffer->failed)
        return NULL;
    if (extra >= buffer->capacity - buffer->size) {
        size_t capacity = buffer->size + buffer->size / 2 + extra + 512;
        char *data = extra < SIZE_MAX / 4 ? realloc(buffer->data, capacity) : NULL;
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->size;
}

struct buffer buffer_move(struct buffer *buffer)
{
    struct buffer moved = *buffer;
    *buffer = (struct buffer){0};
    return moved;
}

struct bytes buffer_bytes(const struct buffer *buffer)
{
    return (struct bytes){buffer->data ? buffer->data : "", buffer->size};
}

const char *buffer_text(struct buffer *buffer)
{
    char *end = buffer_reserve(buffer, 0);
    if (!end)
        return "";
    *end = '\0';
    return buffer->data;
}

void buffer_drop_front(struct buffer *buffer, size_t size)
{
    buffer->size -= size;
    if (size && buffer->size)
        memmove(buffer->data, buffer->data + size, buffer->size);
}

void buffer_add(struct buffer *buffer, const void *data, size_t size)
{
    char *end = size ? buffer_reserve(buffer, size) : NULL;
    if (end) {
        memcpy(end, data, size);
        buffer->size += size;
    }
}

void buffer_add_bytes(struct buffer *buffer, struct bytes bytes)
{
    buffer_add(buffer, bytes.data, bytes.size);
}

void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

void buffer_add_string(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text) + 1);
}

void buffer_add_char(struct buffer *buffer, char c)
{
    if (buffer->size + 1 < buffer->capacity || buffer_reserve(buffer, 1))
        buffer->data[buffer->size++] = c;
}

void buffer_add_decimal(struct buffer *buffer, uint64_t number)
{
    char digits[20];
    size_t at = sizeof digits;
    do {
        digits[--at] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    buffer_add(buffer, digits + at, sizeof digits - at);
}

void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments)
{
    char *text;
    int size = vasprintf(&text, format, arguments);
    if (size < 0) {
        buffer->failed = true;
        return;
    }
    buffer_add(buffer, text, (size_t)size);
    free(text);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(buffer, format, arguments);
    va_end(arguments);
}

void buffer_add_u32(struct buffer *buffer, uint32_t number)
{
    buffer_add(buffer, &number, sizeof number);
}

void buffer_add_u64(struct buffer *buffer, uint64_t number)
{
    buffer_add(buffer, &number, sizeof number);
}

void buffer_add_sized(struct buffer *buffer, struct bytes bytes)
{
    buffer_add_u64(buffer, bytes.size);
    buffer_add_bytes(buffer, bytes);
    buffer_add_char(buffer, '\0');
}

#define READ_BYTES (16 * KIB)

bool buffer_read(struct buffer *buffer, int fd, size_t limit)
{
    struct stat file;
    if (fstat(fd, &file) == 0 && file.st_size > 0 && (size_t)file.st_size <= limit)
        buffer_reserve(buffer, (size_t)file.st_size + READ_BYTES);
    for (size_t start = buffer->size; buffer->size - start <= limit;) {
        char *end = buffer_reserve(buffer, READ_BYTES);
        if (!end) {
            errno = ENOMEM;
            return false;
        }
        ssize_t got = read(fd, end, buffer->capacity - buffer->size - 1);
        if (got > 0)
            buffer->size += (size_t)got;
        else if (got == 0 || errno != EINTR)
            return got == 0;
    }
    errno = EFBIG;
    return false;
}

bool buffer_read_file(struct buffer *buffer, const char *path, size_t limit)
{
    int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool whole = buffer_read(buffer, fd, limit);
    close(fd);
    return whole;
}

bool bytes_write_file(const char *path, struct bytes content)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    bool written = fd >= 0 && bytes_write(fd, content);
    return (fd < 0 || close(fd) == 0) && written;
}

bool bytes_write(int fd, struct bytes bytes)
{
    while (bytes.size) {
        ssize_t written = write(fd, bytes.data, bytes.size);
        if (written >= 0)
            bytes = bytes_after(bytes, (size_t)written);
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return false;
    }
    return true;
}

struct bytes reader_bytes(struct reader *reader, size_t size)
{
    if (reader->failed || size > reader->left.size) {
        reader->failed = true;
        return bytes_of("");
    }
    struct bytes taken = {reader->left.data, size};
    reader->left = bytes_after(reader->left, size);
    return taken;
}

void reader_copy(struct reader *reader, void *out, size_t size)
{
    struct bytes taken = reader_bytes(reader, size);
    if (reader->failed)
        memset(out, 0, size);
    else if (size)
        memcpy(out, taken.data, size);
}

uint32_t reader_u32(struct reader *reader)
{
    uint32_t number;
    reader_copy(reader, &number, sizeof number);
    return number;
}

uint64_t reader_u64(struct reader *reader)
{
    uint64_t number;
    reader_copy(reader, &number, sizeof number);
    return number;
}

struct bytes reader_sized(struct reader *reader)
{
    struct bytes taken = reader_bytes(reader, reader_u64(reader));
    if (reader_bytes(reader, 1).data[0] != '\0')
        reader->failed = true;
    return reader->failed ? bytes_of("") : taken;
}

size_t reader_count(struct reader *reader, size_t smallest)
{
    size_t count = reader_u32(reader);
    if (count > reader->left.size / smallest)
        reader->failed = true;
    return reader->failed ? 0 : count;
}

bool reader_done(const struct reader *reader)
{
    return !reader->failed && reader->left.size == 0;
}
