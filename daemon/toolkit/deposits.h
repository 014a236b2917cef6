/* Who has brought which NVRTC, and how long each stays.
 *
 * A deposit says that one user's files, known by their stamp, are one user toolkit. Only a user who
 * has sent the bytes has a deposit of them, and a toolkit leaves with its last deposit. */
#pragma once

#include "daemon/toolkit/user_toolkit.h"

struct deposit {
    struct link link;
    uid_t uid;
    struct digest stamp;
    char *path;                   /* where the client says that the library lies, to show it */
    struct user_toolkit *toolkit; /* NULL while a client has been told to send it */
    bool settled;                 /* the start-up test's verdict has been logged */
    uint64_t used_at;
};

struct deposits {
    struct pool *pool;
    struct link list; /* the least recently used first */
    struct link toolkits;
    struct link *changed; /* the event that is announced when a wait may be over */
    struct timer *expiry;
    uint64_t uploads, refusals;
};

/* What a client says of its NVRTC. */
struct offer {
    struct digest stamp;
    const char *path;
    uint64_t size;
    struct upload *upload; /* NULL if it has not sent the files, or they have been taken */
};

enum reception {
    RECEPTION_SERVED,
    RECEPTION_SEND, /* the daemon does not know that stamp */
    RECEPTION_WAIT, /* for `changed`, and offer it again */
    RECEPTION_REFUSED
};

void deposits_open(struct deposits *deposits, struct pool *pool, struct link *changed);
void deposits_close(struct deposits *deposits);

/* Sets `toolkit` if it is served, and `error` if it is refused. */
enum reception deposits_offer(struct deposits *deposits, uid_t uid, struct offer *offer,
                              const struct user_toolkit **toolkit, struct error *error);
/* The fork server for a build that names a user toolkit. NULL with no error means: wait for
 * `changed`, and ask again. */
struct fork_server *deposits_server(struct deposits *deposits, uid_t uid, const char *name,
                                    struct error *error);
/* The toolkits that are held, and what they count as against --user-toolkit-size. */
size_t deposits_count(const struct deposits *deposits);
size_t deposits_bytes(const struct deposits *deposits);
