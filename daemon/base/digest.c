#include "daemon/base/digest.h"

#include <string.h>

struct digest digest_of(struct bytes bytes)
{
    struct hasher hasher;
    hasher_init(&hasher);
    SHA256_Update(&hasher.state, bytes.data, bytes.size);
    return hasher_result(&hasher);
}

bool digest_equal(const struct digest *a, const struct digest *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

uint64_t digest_number(const struct digest *digest)
{
    uint64_t number;
    memcpy(&number, digest->bytes, sizeof number);
    return number;
}

char *digest_hex(char *out, const void *data, size_t size)
{
    const unsigned char *bytes = data;
    for (size_t i = 0; i < size; i++) {
        out[2 * i] = "0123456789abcdef"[bytes[i] >> 4];
        out[2 * i + 1] = "0123456789abcdef"[bytes[i] & 15];
    }
    out[2 * size] = '\0';
    return out;
}

void hasher_init(struct hasher *hasher)
{
    SHA256_Init(&hasher->state);
}

void hasher_bytes(struct hasher *hasher, struct bytes bytes)
{
    hasher_number(hasher, bytes.size);
    SHA256_Update(&hasher->state, bytes.data, bytes.size);
}

void hasher_text(struct hasher *hasher, const char *text)
{
    hasher_bytes(hasher, bytes_of(text));
}

void hasher_number(struct hasher *hasher, uint64_t number)
{
    SHA256_Update(&hasher->state, &number, sizeof number);
}

void hasher_digest(struct hasher *hasher, const struct digest *digest)
{
    SHA256_Update(&hasher->state, digest->bytes, sizeof digest->bytes);
}

struct digest hasher_result(const struct hasher *hasher)
{
    struct digest digest;
    SHA256_CTX state = hasher->state;
    SHA256_Final(digest.bytes, &state);
    return digest;
}
