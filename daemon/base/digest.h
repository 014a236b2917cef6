/* SHA-256, which names everything the daemon stores. */
#pragma once

/* The SHA256_* calls allocate nothing and load no provider; their EVP successors do both. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

#include "util/buffer.h"

struct digest {
    unsigned char bytes[SHA256_DIGEST_LENGTH];
};

#define DIGEST_HEX_SIZE (2 * SHA256_DIGEST_LENGTH + 1)

struct digest digest_of(struct bytes bytes);
bool digest_equal(const struct digest *a, const struct digest *b);
/* For tables, and for seeds. */
uint64_t digest_number(const struct digest *digest);
/* Writes 2 * size digits and a NUL, and returns `out`. */
char *digest_hex(char *out, const void *data, size_t size);

/* Hashes a sequence of fields. Each carries its length, so no two sequences run together alike. */
struct hasher {
    SHA256_CTX state;
};

void hasher_init(struct hasher *hasher);
void hasher_bytes(struct hasher *hasher, struct bytes bytes);
void hasher_text(struct hasher *hasher, const char *text);
void hasher_number(struct hasher *hasher, uint64_t number);
void hasher_digest(struct hasher *hasher, const struct digest *digest);
/* The digest of the fields so far. More may follow. */
struct digest hasher_result(const struct hasher *hasher);
