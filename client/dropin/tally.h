/* What all the processes under one `run` share. Each run of nvcc or ptxas is a short process of its
 * own, whose standard error a framework swallows. So their summary is printed once, for the job. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/program.h"

struct kind_tally {
    atomic_size_t served, run, not_kept;
    _Atomic uint64_t saved_us; /* of CPU time */
    char first_reason[256];    /* for one that was not kept */
};

struct tally {
    pid_t job; /* the process that the command became */
    struct {
        pid_t pid; /* or 0 */
        int bell;  /* its descriptor of a pipe: at a byte from there, it prints and exits */
        ino_t bell_inode;
    } reporter;   /* a process that prints the job's summary */
    dev_t device; /* with the inode, of the job's standard error */
    ino_t inode;

    _Atomic int64_t shunned_until; /* after the daemon has hung */
    atomic_bool has_lines;         /* a process has printed a summary of its own, or will */
    struct kind_tally programs[PROGRAM_COUNT];
    struct kind_tally nvrtc; /* of processes whose own summary has not reached the user */
};

/* Makes one, and sets `fd`, which must stay open in this process. NULL on failure. */
struct tally *tally_create(int *fd);
/* Names it to all that this process starts, as the descriptor `fd` of the process `holder`. */
void tally_publish(pid_t holder, int fd);
/* NULL if there is none within reach. It stays mapped. */
struct tally *tally_open(void);
/* Has the reporter print now, and waits for that. */
void tally_ring(const struct tally *tally);
/* Whether this process's standard error is the job's. */
bool tally_is_heard(const struct tally *tally);

/* One line of the summary of the process `pid`, on standard error. False if it cannot be written.
 * Safe in a signal handler. */
bool tally_say(pid_t pid, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* False if there is nothing to say. */
bool tally_say_kind(pid_t pid, const char *word, const struct kind_tally *tally);
