/* One compile's dealings with precompiled headers: which to use, whether to wait for one, and
 * whether to have one made. */
#pragma once

#include "daemon/files/check.h"
#include "daemon/nvrtc/preamble.h"
#include "daemon/step/service.h"

struct headstart {
    /* The caller sets these. */
    struct service *service;
    const struct job *job;
    struct fork_server *server;
    struct served *record;
    void (*ready)(struct headstart *headstart);

    int fd; /* once ready: the header to use, whose files are then in the record; or -1 */

    uid_t uid;
    bool preparing;
    struct preamble preamble;
    struct digest keys[MOST_STOPS];
    struct pch *chosen, *making;
    struct check check;
    struct waiter waiter;
    struct timer *patience;
};

/* ready() follows, perhaps before this returns. */
void headstart_prepare(struct headstart *headstart, const struct origin *origin);
/* If it is still preparing, it does without: `origin` may be gone. Returns whether it was. */
bool headstart_skip(struct headstart *headstart);
/* The compile has been submitted; has been served a file; has given `outcome`, or NULL for none. */
void headstart_launched(struct headstart *headstart);
void headstart_fed(struct headstart *headstart);
void headstart_landed(struct headstart *headstart, const struct outcome *outcome);
/* Throws away the header in use, which may be why the worker died. Returns whether there was one.
 */
bool headstart_revoke(struct headstart *headstart);
/* No callback follows. */
void headstart_clear(struct headstart *headstart);
