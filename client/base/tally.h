/* What all the processes under one `run` share: the counts for its summary, whether the daemon has
 * hung, and which of nvcc's programs are held. A compiler is often a short process whose standard
 * error a framework swallows, so the summary is printed once, for the job. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/protocol.h"
#include "util/buffer.h"

/* Not a kind, but the row for what could not be read from the seed. */
#define SEED_FLAWS "(seed)"

/* Where one compile went. */
struct use {
    const char *kind;
    const char *tier;     /* NULL if it was not served */
    const char *not_kept; /* why what the process made was not stored; or NULL */
    double saved_ms;      /* of CPU time; it may be below 0 */
};

struct kind_tally {
    _Atomic uint64_t hash; /* of the name, by which a process claims the row; or 0 */
    char name[LIMIT_KIND_BYTES + 1];
    atomic_size_t served, run, not_kept;
    _Atomic uint64_t saved_us; /* of CPU time */
    char first_reason[256];    /* for one that was not kept */
};

/* One of nvcc's programs that is held after its headers. Times are by clock_ms(). */
struct held_row {
    _Atomic pid_t pid; /* or 0 */
    atomic_size_t bytes;
    _Atomic int64_t used_ms, looked_ms;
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

    _Atomic uint64_t last_hang;  /* see client_note_hang() */
    atomic_bool has_lines;       /* a process has printed a summary of its own, or will */
    struct kind_tally kinds[32]; /* the last takes all that find no room */

    _Atomic uint64_t seen[512];
    atomic_size_t seen_count;
    struct held_row held[24];
};

/* Makes one, and sets `fd`, which must stay open in this process. NULL on failure. */
struct tally *tally_create(int *fd);
/* Names it to all that this process starts, as the descriptor `fd` of the process `holder`. */
void tally_publish(pid_t holder, int fd);
/* NULL if there is none within reach. It stays mapped. */
struct tally *tally_open(void);
/* The kind's row, which is made if need be. */
struct kind_tally *tally_kind(struct tally *tally, const char *kind);
void tally_add(struct kind_tally *row, const struct use *use);
/* Adds it to its kind's row in the job's tally, if there is one. */
void tally_count(const struct use *use);
/* A set of checksums, which forgets those that have not been seen for long. */
void tally_see(struct tally *tally, uint64_t checksum);
bool tally_has_seen(const struct tally *tally, uint64_t checksum);
/* Has the reporter print now, and waits for that. */
void tally_ring(const struct tally *tally);
/* Whether this process's standard error is the job's. */
bool tally_is_heard(const struct tally *tally);

/* One line of the summary of the process `pid`, on standard error. False if it cannot be written.
 * Safe in a signal handler. */
bool tally_say(pid_t pid, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* False if there is nothing to say. */
bool tally_say_kind(pid_t pid, const char *kind, const struct kind_tally *row);
