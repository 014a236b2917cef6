/* A hash table whose nodes lie inside its items. It knows hashes; the caller compares keys. */
#pragma once

#include "util/buffer.h"

struct node {
    struct node *next;
    uint64_t hash;
};

/* Zero is an empty table. */
struct table {
    struct node **buckets;
    size_t bucket_count, count;
};

/* Frees the buckets, not the items. */
void table_free(struct table *table);
void table_insert(struct table *table, struct node *node, uint64_t hash);
void table_remove(struct table *table, struct node *node);
/* The nodes with this hash: the first, and then the one after `node`. */
struct node *table_first(const struct table *table, uint64_t hash);
struct node *table_next(const struct node *node);

/* XXH3, with a new secret in each process, so that a client cannot aim its paths at one bucket. */
uint64_t table_hash(const void *data, size_t size);
