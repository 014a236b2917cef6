/* The client behind a connection, as one who can be asked about files, or to run an action. */
#pragma once

#include <sys/types.h>

#include "daemon/base/loop.h"
#include "daemon/base/tenant.h"
#include "daemon/cache/entry.h"
#include "daemon/job/outcome.h"
#include "proto/protocol.h"

/* How far an export has got. Zero is its start. */
struct export_place {
    struct digest key; /* the last one */
    bool is_past_disk;
    uint64_t serial; /* its entry's, if that is in memory */
    uint64_t unnamed;
};

struct client {
    struct tenant tenant;
    bool is_on_node; /* in the daemon's own PID namespace, with a uid that is mapped there */
    pid_t pid;       /* 0 if it is in a PID namespace that the daemon cannot see into */
    uint64_t connection;
    bool has_seed;      /* it can be asked for results */
    bool wants_results; /* it is sent each one that it uses */
    struct export_place exported;
    /* Takes the message. */
    void (*send)(struct client *client, struct buffer message);
    size_t *buffered;     /* its user's count towards LIMIT_BUFFERED_BYTES */
    uint64_t patience_ms; /* for each answer */

    struct link asks; /* oldest first */
    uint64_t last_ask;
    struct timer *deadline; /* or NULL */
    bool unreachable;       /* no answer can come any more */
    struct link gone;       /* the event of its connection's closing */
};

/* One request of a client's. */
struct origin {
    struct client *client;
    const char *id;    /* JSON text */
    uint64_t lease_ms; /* how long others wait for its action without hearing of it */
    bool serves;       /* if not, every path is absent and nobody is asked */
};

/* What a client says of the action that it was asked to run. */
struct progress {
    enum progress_state state;
    struct arena *arena;    /* hold it to keep the rest */
    struct outcome outcome; /* volatile, with the reason as its message, if it is not kept */
    struct bytes paths;     /* that the result depends on, each with a NUL; one for each stamp */
    bool tied;              /* the first of them stands for the places that the result shows */
    size_t size;            /* of its message */
};

struct answer {
    uint64_t number;
    size_t count;
    const struct stamp *stamps;
    /* One for each stamp; NULL if contents were not asked for. */
    const struct bytes *contents;
    const struct digest *digests;
    const struct progress *progress; /* for ask_to_run(), and otherwise NULL */
    bool has_results;                /* it is for ask_for_seed() */
    struct entries results;          /* each is yet to be adopted */
};

enum want {
    WANT_STAMPS,
    WANT_CONTENTS,
    WANT_RUN,
    WANT_RESULTS
};

struct ask {
    /* If none has come, `answer` is NULL and `failure` says why. */
    void (*answered)(struct ask *ask, const struct answer *answer);
    const struct error *failure;
    bool untimed;   /* its owner sets this if the wait has a deadline already */
    size_t guesses; /* and this, if so many of the last paths may turn out not to be needed */
    bool pending;

    struct link link;
    struct deferred deferred;
    uint64_t number, sent_at;
    size_t count;
    enum want want;
};

void ask_send(struct ask *ask, const struct origin *origin, struct bytes paths, size_t count,
              bool contents);
/* It stays pending while the answers say that the action is running. */
void ask_to_run(struct ask *ask, const struct origin *origin);
/* The client must have a seed. */
void ask_for_seed(struct ask *ask, const struct origin *origin, const struct digest *name);
/* Safe on a zeroed or answered ask. */
void ask_cancel(struct ask *ask);
/* 0 unless it is pending. */
uint64_t ask_waited_ms(const struct ask *ask);

void client_send_result(const struct origin *origin, const struct entry *entry);
/* False if the answer does not fit its ask. One to an ask that was cancelled is fine. */
bool client_answer(struct client *client, const struct answer *answer);
/* Fails its asks, now and from now on. */
void client_give_up(struct client *client);
/* It must have no ask left. */
void client_clear(struct client *client);
