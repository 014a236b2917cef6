/* The daemon's end of a fork server: the process that has loaded a toolkit or the driver, and forks
 * workers. One that stops answering is killed. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/loop.h"
#include "daemon/job/kind.h"

enum fork_server_state {
    FORK_SERVER_LOADING,
    FORK_SERVER_READY,
    FORK_SERVER_BROKEN
};

struct fork_server {
    unsigned holders;
    uint64_t serial;
    enum runs_in runs_in;
    enum fork_server_state state;
    bool is_users; /* its workers run a library that a user has brought */
    bool stale;    /* it died after it was ready, or its toolkit has changed on disk or left */
    struct report report;

    pid_t pid;
    int socket;
    struct watch *control, *changes;
    struct timer *clock;
    unsigned silent_seconds;
    struct link children;
    uint32_t last_child;
    loop_callback *changed;
    loop_callback *freed; /* or NULL; its starter may set this */
    void *context;
};

enum child_state {
    CHILD_ORDERED,
    CHILD_ALIVE,
    CHILD_KILLED
};

struct child {
    enum child_state state;
    struct link link;
    uint32_t number;
    /* `exit` is NULL if the server itself has gone. */
    void (*exited)(struct child *child, const struct control *exit);
};

/* `root` is a toolkit's, or NULL for the driver. changed(context) is called from the loop when
 * `state` or `stale` changes, until the caller clears it. */
struct fork_server *fork_server_start(const char *root, size_t job_memory, loop_callback *changed,
                                      void *context);
/* Likewise for an NVRTC that a user has brought. The files stay the caller's. */
struct fork_server *fork_server_start_users(const int files[USER_FILE_COUNT], size_t job_memory,
                                            loop_callback *changed, void *context);
struct fork_server *fork_server_hold(struct fork_server *server);
/* The process ends when its last holder lets go. */
void fork_server_release(struct fork_server *server);

/* Returns the daemon's end of the new worker's socket, or -1 with errno set. */
int fork_server_fork(struct fork_server *server, struct child *child);
void fork_server_kill(struct fork_server *server, struct child *child);
