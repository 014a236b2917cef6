/* Precompiled headers: each a sealed file in memory, with a manifest of its own.
 *
 * NVRTC takes one only from a process with the same heap address, which one fork server's workers
 * have. It does not notice that the headers have changed since, so the manifest is checked for each
 * client. */
#pragma once

#include "daemon/base/loop.h"
#include "daemon/files/served.h"

enum pch_state {
    PCH_SEEN, /* there was no idle worker at first sight */
    PCH_MAKING,
    PCH_READY,
    PCH_USELESS /* too small to pay, or it would change a result or a log */
};

struct pch {
    unsigned holders;
    struct pch_store *store;
    struct node node;
    struct link use; /* empty once it has left the store */
    struct digest key;
    uid_t uid;
    enum pch_state state;
    uint64_t used_at;

    /* While it is being made. */
    struct pch_maker *maker;
    struct link settled; /* the event of that ending, either way */

    /* Once it is ready. */
    struct served *served; /* its files, in the manifest's order */
    struct entry *entry;   /* its manifest */
    int fd;
    size_t bytes;
};

struct pch_store {
    struct table by_key;
    struct link by_use;
    struct timer *sweeper;
    size_t ready, bytes, limit;
    uint64_t made, uses;
};

void pch_store_init(struct pch_store *store, size_t limit);
/* For these two, none of the headers that go may be in the making. */
void pch_store_close(struct pch_store *store);
void pch_store_clear(struct pch_store *store, uid_t scope);
bool pch_is_in_scope(const struct pch *pch, uid_t scope);

/* NULL if these directives have not been seen. It stays the store's, unless the caller holds it. */
struct pch *pch_find(struct pch_store *store, const struct digest *key);
struct pch *pch_add(struct pch_store *store, const struct digest *key, uid_t uid);
struct pch *pch_hold(struct pch *pch);
void pch_release(struct pch *pch);
/* Takes it out of the store. */
void pch_drop(struct pch *pch);

/* For its maker. Takes the sealed `fd` of `size` bytes, and holds the other two. False, with
 * nothing done, if it is too large for the store. */
bool pch_fill(struct pch *pch, int fd, size_t size, struct served *served, struct entry *entry);
/* A descriptor with an offset of its own, which the caller owns; or -1. */
int pch_open(struct pch *pch);
