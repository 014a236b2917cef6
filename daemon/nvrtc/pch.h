/* Precompiled headers: each a sealed file in memory, with a manifest of its own.
 *
 * NVRTC takes one only from a process with the same heap address, which a server's workers have. It
 * does not notice that the headers have changed since, so the manifest is checked for each client.
 *
 * One is made beside a compile of the same headers, and reads what that compile's client has
 * served. So it asks no client for anything, and none waits for it. */
#pragma once

#include "daemon/files/served.h"
#include "daemon/pool/pool.h"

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

    struct served *record; /* its files, in the manifest's order */
    struct entry *entry;   /* its manifest, once it is ready */
    int fd;
    size_t bytes;

    /* While it is being made. */
    struct job *job;
    struct task task;
    struct served *source; /* that of the compile beside it */
    bool source_ended;
    char *wanted; /* a path that the compile has not come to yet */
    struct link waiters;
};

struct pch_store {
    struct pool *pool;
    struct table by_key;
    struct link by_use;
    struct timer *sweeper;
    size_t ready, bytes, limit;
    uint64_t made, uses;
};

void pch_store_init(struct pch_store *store, struct pool *pool, size_t limit);
void pch_store_close(struct pch_store *store);
void pch_store_clear(struct pch_store *store, uid_t scope);

/* NULL if these directives have not been seen. It stays the store's, unless the caller holds it. */
struct pch *pch_find(struct pch_store *store, const struct digest *key);
struct pch *pch_add(struct pch_store *store, const struct digest *key, uid_t uid);
struct pch *pch_hold(struct pch *pch);
void pch_release(struct pch *pch);
/* Takes it out of the store. */
void pch_drop(struct pch *pch);

/* Takes the job. The maker is answered from `source`, as that fills. */
void pch_make(struct pch *pch, struct job *job, struct fork_server *server, struct served *source);
/* The source has a new file; or with `ended`, will have no more. */
void pch_feed(struct pch *pch, bool ended);
/* Stops making it, and leaves it in `state`. */
void pch_give_up(struct pch *pch, enum pch_state state);
/* A descriptor with an offset of its own, which the caller owns; or -1. */
int pch_open(struct pch *pch);
