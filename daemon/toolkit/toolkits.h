/* The toolkits that the daemon serves and the node's driver, each kept loaded in a server. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/pool/fork_server.h"
#include "proto/error.h"

struct toolkit {
    struct link link;
    struct toolkits *all;
    char *root; /* NULL for the driver */
    bool adopted;
    struct fork_server *server;
    uint64_t started_at;
};

/* Someone who waits for something to finish loading. Woken once, at the next change of any kind. */
struct waiter {
    struct link link;
    void (*wake)(struct waiter *waiter);
};

struct toolkits {
    const struct config *config;
    struct link list;
    struct toolkit driver;
    struct link waiters;
};

/* False if a toolkit that was named has no NVRTC. */
bool toolkits_open(struct toolkits *toolkits, const struct config *config, struct error *error);
void toolkits_close(struct toolkits *toolkits);
/* Adds the NVRTC at `library`, unless it is there. */
struct toolkit *toolkits_adopt(struct toolkits *toolkits, const char *library, struct error *error);

void toolkits_wait(struct toolkits *toolkits, struct waiter *waiter);
void toolkits_wake(struct toolkits *toolkits);
/* Loads again what has gone stale, or has been broken for a while. True if anything is loading. */
bool toolkits_refresh(struct toolkits *toolkits);

/* The toolkit that `wanted` names, or for NULL the default: the first that works and that the
 * driver is new enough for. NULL with no error if that cannot be told until more has loaded. */
struct toolkit *toolkits_choose(struct toolkits *toolkits, const char *wanted, struct error *error);
/* Says, in `text`, why the driver cannot load what this toolkit makes. False if it can. */
bool toolkits_driver_too_old(const struct toolkits *toolkits, const struct report *toolkit,
                             bool ptx, char text[256]);
