/* Whom a held process serves, how much memory it may take, and how long it lives. */
#pragma once

#include "client/base/tally.h"

/* Appends what a fork would inherit from a held process, and could not be given: this process's
 * user, privileges, namespaces, cgroup and limits. False if they cannot be told. */
bool bounds_add_rights(struct buffer *key);
/* The process at the other end, if it has those rights too; or 0. */
pid_t bounds_peer(int socket);
/* As in /proc: 'T' if it is stopped, and 'Z' if it has ended. */
char bounds_state_of(pid_t pid);
/* This process's id, which another preload may have getpid() hide. */
pid_t bounds_own_pid(void);
bool bounds_allow_another(void);

/* A held process's place among those of its job. */
struct lodging {
    struct tally *tally;
    struct held_row *row;
    pid_t pid;
    int job_fd;   /* readable once the job has ended; or -1 */
    int watchdog; /* a timer */
    int64_t idle_ms;
    size_t budget, reserve;
    bool has_room_for_spare; /* a second copy of its memory is counted */
};

/* False if this process alone is over the job's budget. Its first wait then ends it. */
bool lodging_enter(struct lodging *lodging, struct tally *tally, long idle_s, bool wants_spare);
/* Waits a moment, or until `fd` is readable, which counts as a use. False if the process is to end
 * instead. */
bool lodging_wait(struct lodging *lodging, int fd);
/* Has it end soon. A fork may call this. */
void lodging_leave(const struct lodging *lodging);
