/* The daemon's end of a parent: the process that has loaded a toolkit or the driver, and forks
 * workers. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/loop.h"
#include "daemon/job/frames.h"

enum parent_state {
    PARENT_LOADING,
    PARENT_READY,
    PARENT_BROKEN
};

struct parent {
    unsigned holders;
    uint64_t serial;
    bool has_toolkit; /* and not the driver */
    enum parent_state state;
    bool stale; /* it died after it was ready, or its toolkit has changed on disk */
    struct report report;

    pid_t pid;
    int socket;
    struct watch *control, *changes;
    struct timer *deadline; /* for its report */
    struct link children;
    uint32_t last_child;
    loop_callback *changed;
    void *context;
};

struct child {
    struct link link;
    uint32_t number;
    /* `exit` is NULL if the parent itself has gone. */
    void (*exited)(struct child *child, const struct control *exit);
};

/* `root` is a toolkit's, or NULL for the driver. changed(context) is called from the loop when
 * `state` or `stale` changes, until the caller clears it. */
struct parent *parent_start(const char *root, size_t job_memory, loop_callback *changed,
                            void *context);
struct parent *parent_hold(struct parent *parent);
/* The process ends when its last holder lets go. */
void parent_release(struct parent *parent);

/* Returns the daemon's end of the new worker's socket, or -1 with errno set. */
int parent_fork(struct parent *parent, struct child *child);
void parent_kill(struct parent *parent, const struct child *child);
