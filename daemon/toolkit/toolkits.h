/* The toolkits that the daemon serves and the node's driver, each kept loaded in a fork server. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/pool/fork_server.h"
#include "proto/protocol.h"

/* Whether the node's driver cannot load what a toolkit makes. If so, `text` tells the user. */
bool driver_is_too_old(const struct fork_server *driver, const struct report *toolkit, bool ptx,
                       char text[256]);

struct toolkit {
    struct link link;
    struct toolkits *all;
    char *root; /* NULL for the driver */
    bool adopted;
    struct fork_server *server;
    struct fork_server *retry; /* loads while a broken one stays in place; or NULL */
    uint64_t failed_at;
};

struct toolkits {
    const struct config *config;
    struct link list;
    struct toolkit driver;
    struct link changed; /* the event of any toolkit, or the list of GPUs, changing its state */
};

/* False if toolkits were named, and none of them has an NVRTC. */
bool toolkits_open(struct toolkits *toolkits, const struct config *config, struct error *error);
void toolkits_close(struct toolkits *toolkits);
/* Adds the NVRTC at `library`, unless it is there. */
struct toolkit *toolkits_adopt(struct toolkits *toolkits, const char *library, struct error *error);

/* These tell a request that has waited `since` that time whether to wait for `changed` and ask
 * again. They also start loading what is stale, or has been broken for a while. */
bool toolkit_is_unsettled(struct toolkit *toolkit, uint64_t since);
bool toolkits_are_unsettled(struct toolkits *toolkits, uint64_t since);

/* The toolkit that `wanted` names, or for NULL the default: the first that works and that the
 * driver is new enough for. NULL with no error if that cannot be told until more has loaded. A
 * broken toolkit is waited for only if no other can serve. */
struct toolkit *toolkits_choose(struct toolkits *toolkits, const char *wanted, uint64_t since,
                                struct error *error);
