/* The listening socket, and the files beside it: its lock, and a private daemon's log. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/base/descriptor.h"
#include "daemon/base/loop.h"
#include "proto/protocol.h"

/* The service manager, if there is one: its socket, and its need to hear from us. */

struct manager {
    struct timer *watchdog;
    uint64_t every_ms, wanted_ms;
    bool notifying;
};

/* Says that the daemon is ready, and from then on that its loop turns. */
void manager_open(struct manager *manager);
/* Asks for time to finish the builds in. The units allow a stop only a few seconds, so that a
 * daemon which has hung holds nobody up. */
void manager_ask_for_time(struct manager *manager, uint64_t milliseconds);
/* The daemon exits within `milliseconds`. */
void manager_close(struct manager *manager, uint64_t milliseconds);
/* Leaves the cause where every user can read it, which the journal is not: `systemctl status`. */
void manager_report_failure(const char *cause);

struct listener {
    int fd;
    int backlog;      /* a copy of `fd` if the service manager keeps the socket open, or -1 */
    const char *path; /* NULL for the service manager's socket, which has none of the rest */
    struct file_id socket;
    const char *folder;
    struct stat folder_was;
    const char *lock_path;
    int lock;             /* or -1 */
    const char *log_path; /* NULL unless that is where standard error goes */
    bool troubled;        /* the log has said that the socket cannot be made again */
};

enum listener_news {
    LISTENER_UNCHANGED,
    LISTENER_RENEWED,  /* `fd` is a new socket. The old one is still the caller's to close */
    LISTENER_SUCCEEDED /* another daemon listens at the path now */
};

/* A socket from the service manager takes the place of the configured one. Otherwise this refuses a
 * socket that another daemon has, and takes over one that a dead daemon left. */
bool listener_open(struct listener *listener, const struct config *config, struct error *error);
/* Makes again whichever of the files have been removed. */
enum listener_news listener_keep_up(struct listener *listener);
/* Removes the files that are still ours, so that a successor can start. `fd` stays the caller's. */
void listener_release(struct listener *listener);
/* Whether a client waits in the service manager's socket for a successor, which the manager starts
 * only once this daemon has exited. It may be asked until then. */
bool listener_has_waiter(const struct listener *listener);
