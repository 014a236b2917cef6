#include "daemon/base/table.h"

#include <stdlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/base/memory.h"

static struct node **bucket(const struct table *table, uint64_t hash)
{
    return &table->buckets[hash & (table->bucket_count - 1)];
}

static void push(struct table *table, struct node *node)
{
    struct node **head = bucket(table, node->hash);
    node->next = *head;
    *head = node;
}

static void grow(struct table *table)
{
    struct table old = *table;
    table->bucket_count = old.bucket_count ? old.bucket_count * 4 : 16;
    table->buckets = memory_zeroed(table->bucket_count, sizeof(struct node *));
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (struct node *node = old.buckets[i], *next; node; node = next) {
            next = node->next;
            push(table, node);
        }
    }
    free(old.buckets);
}

void table_free(struct table *table)
{
    free(table->buckets);
    *table = (struct table){0};
}

void table_insert(struct table *table, struct node *node, uint64_t hash)
{
    if (table->count++ >= table->bucket_count)
        grow(table);
    node->hash = hash;
    push(table, node);
}

void table_remove(struct table *table, struct node *node)
{
    struct node **at = bucket(table, node->hash);
    while (*at != node)
        at = &(*at)->next;
    *at = node->next;
    table->count--;
}

static struct node *with_hash(struct node *node, uint64_t hash)
{
    while (node && node->hash != hash)
        node = node->next;
    return node;
}

struct node *table_first(const struct table *table, uint64_t hash)
{
    return table->count ? with_hash(*bucket(table, hash), hash) : NULL;
}

struct node *table_next(const struct node *node)
{
    return with_hash(node->next, node->hash);
}

static unsigned char secret[XXH3_SECRET_SIZE_MIN];

__attribute__((constructor)) static void draw_secret(void)
{
    memory_randomize(secret, sizeof secret);
}

uint64_t table_hash(const void *data, size_t size)
{
    return XXH3_64bits_withSecret(data, size, secret, sizeof secret);
}
