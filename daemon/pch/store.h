/* Precompiled headers: each a sealed file in memory, with a manifest of its own.
 *
 * NVRTC takes one only from a process with the same heap address, which one fork server's workers
 * have. It does not notice that the headers have changed since, so the manifest is checked for each
 * client.
 *
 * A paused compiler that forks for each kernel would need no header. But its program's name,
 * options and name expressions are fixed at the fork, and CuPy names each program differently. */
#pragma once

#include "daemon/base/loop.h"
#include "daemon/files/served.h"

enum pch_state {
    PCH_SEEN, /* a compile could have used it */
    PCH_MAKING,
    PCH_READY,
    PCH_USELESS /* too small to pay, or it would change a result or a log */
};

/* The headers for preambles that differ in nothing but their macros. The sets are name sets. */
struct pch_family {
    struct node node;
    struct digest key;
    struct link members;
    size_t member_count;
    struct buffer first;  /* the texts of the macros that it was first seen with */
    struct buffer pinned; /* the macros that could not move */
    uint64_t pinned_at;
    bool is_wary; /* a maker has failed without some macros, and did not tell for lack of which */
};

struct pch {
    unsigned holders;
    struct pch_store *store;
    struct pch_family *family; /* NULL once it has left the store */
    struct link in_store, in_family;
    struct digest key;  /* its cut's */
    struct buffer kept; /* the name set of the macros that were meant to stay */
    struct tenant tenant;
    enum pch_state state;
    bool is_outdated; /* its cut has turned out wrong, so it fits no compile */
    unsigned times_seen, uses, misfires;
    uint64_t used_at;
    uint64_t serial; /* of its making, from 1 */
    char *flaw;      /* why it is useless; or NULL */

    /* While it is being made. */
    struct pch_maker *maker;
    struct link settled; /* the event of that ending, either way */

    /* Once it is ready. */
    struct served *served; /* its files, in the manifest's order */
    struct entry *entry;   /* its manifest, its log and its names */
    int fd;
    size_t bytes;
};

/* Work that went into a header, and has not paid yet. It outlasts the header. */
struct pch_debt {
    uint64_t serial; /* 0 once it is paid */
    uint64_t since;
    uid_t uid;
};

struct pch_store {
    struct table families;
    struct link all;
    size_t count;
    struct pch_debt debts[64];
    uint64_t last_serial;
    struct timer *sweeper;
    size_t ready, bytes, limit;
    uint64_t made, uses;
};

void pch_store_init(struct pch_store *store, size_t limit);
/* For these two, none of the headers that go may be in the making. */
void pch_store_close(struct pch_store *store);
void pch_store_clear(struct pch_store *store, const struct tenant *tenant);
/* Each is everybody's too. */
bool pch_is_of(const struct pch *pch, const struct tenant *tenant);

/* NULL if it has not been seen. It goes with its last member. */
struct pch_family *pch_family_find(struct pch_store *store, const struct digest *key);
void pch_family_pin(struct pch_family *family, const char *name);
bool pch_family_pins(const struct pch_family *family, const char *name);
/* The headers have changed, or were wrong, so what was learned of them may not hold. */
void pch_family_forget(struct pch_family *family);

/* It stays the store's, unless the caller holds it. Others may leave to make room. */
struct pch *pch_add(struct pch_store *store, const struct digest *family_key,
                    const struct tenant *tenant);
struct pch *pch_hold(struct pch *pch);
void pch_release(struct pch *pch);
/* Takes it out of the store. */
void pch_drop(struct pch *pch);
/* Keeps it only as a note that it is not worth making. */
void pch_give_up(struct pch *pch, const char *flaw);
/* For one that is ready. */
bool pch_has_looked_up(const struct pch *pch, const char *name);
/* Whether a macro of this name has to stay ahead of it, as far as is known. Until it is ready, a
 * new pin changes that, and it then fits no compile that has the macro. */
bool pch_needs(const struct pch *pch, const char *name);

void pch_owe(struct pch *pch);
void pch_forgive(const struct pch *pch);
/* A use saves about what a header costs, so it pays one of the user's debts. */
void pch_count_use(struct pch *pch);
/* How many headers have lately been begun for this user, and not been paid for. */
unsigned pch_count_debts(const struct pch_store *store, uid_t uid);

/* For its maker. Takes the sealed `fd` of `size` bytes, and holds the other two. False, with
 * nothing done, if it is too large for the store. */
bool pch_fill(struct pch *pch, int fd, size_t size, struct served *served, struct entry *entry);
/* A descriptor with an offset of its own, which the caller owns; or -1. */
int pch_open(struct pch *pch);
