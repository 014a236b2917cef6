/* A task is one run of a job, and the one life cycle of all work in flight. Its owner is a flight,
 * the maker of a precompiled header, or the survey of the GPUs.
 *
 *     NEW -> ENCODING -> WAITING -> RUNNING -> DECODING -> DONE
 *                                    ^   |
 *                                    |   v
 *                                    +- ASKING -> PARKED -> RESUMING -> RUNNING
 *
 * It can fail in any of these, and is then DONE. One that is DONE may be submitted again. One whose
 * worker turns out to have died while it was idle goes back to ENCODING by itself. */
#pragma once

#include "daemon/files/served.h"
#include "daemon/pool/pool.h"
#include "daemon/pool/queue.h"

enum task_state {
    TASK_NEW,      /* its owner is getting it ready */
    TASK_ENCODING, /* another thread may be making the job's frame */
    TASK_WAITING,  /* for a worker */
    TASK_RUNNING,
    TASK_ASKING,   /* the worker waits for task_answer(), and keeps its slot for a moment */
    TASK_PARKED,   /* it still waits, and has given up its slot */
    TASK_RESUMING, /* it has its answer, and waits for a slot again */
    TASK_DECODING, /* another thread may be making the entry */
    TASK_DONE,
    TASK_STATE_COUNT
};

struct task_events {
    void (*queued)(void *owner); /* or NULL */
    void (*asked)(void *owner);  /* for the task's `wanted`; needed if the kind asks for files */
    /* One of the two is NULL. Both last only for the call, unless the owner holds the entry. */
    void (*done)(void *owner, struct entry *entry, const struct error *error);
    /* The paths that the worker expects to ask for later, each with a NUL; or NULL. */
    void (*guessed)(void *owner, struct bytes paths);
};

/* All tasks of the daemon. */
struct tasks {
    struct pool *pool;
    struct link all;
    struct link none_left; /* an event */
    struct queue queues[WORKER_PLACES];
    struct deferred scheduler, pool_watcher;
    uint64_t runs[RUN_COUNTER_COUNT], deaths;
};

struct task {
    enum task_state state;
    struct job *job;
    struct fork_server *server;
    struct served *served; /* the files that the worker has been told of; its owner adds to them */
    char *wanted;          /* the path that the worker waits for, or NULL */
    bool has_asked;        /* for any file, answered or not */

    /* The owner may set these before it submits the task. */
    struct digest key; /* for the entry */
    struct tenant entry_tenant;
    int fd; /* the task owns it, and it goes with the job; or -1 */
    uint64_t timeout_ms;

    /* Whose share of the workers it takes. */
    struct tenant tenant;
    uint64_t connection;

    struct link link;
    struct tasks *tasks;
    const struct task_events *events;
    void *owner; /* NULL once that has let go */
    struct ticket ticket;
    struct worker *worker;
    struct worker_user user;
    struct buffer frame; /* the job, or the answer of one that is resuming */
    struct delivery delivery;
    struct entry *entry;
    struct timer *deadline, *patience;
    uint64_t started_at, time_left_ms, patience_ms;
};

void tasks_init(struct tasks *tasks, struct pool *pool);
/* Defers `run` until no task is left, which also means that no thread works for one. */
void tasks_await_none(struct tasks *tasks, struct deferred *deferred,
                      void (*run)(struct deferred *));
/* How many more tasks for the sandbox would start at once. Below 0, so many have to wait. */
long tasks_free_slots(const struct tasks *tasks);

/* Holds the job's arena and the server. */
struct task *task_new(struct tasks *tasks, struct job *job, struct fork_server *server,
                      const struct task_events *events, void *owner);
/* Cancels it, in any state. No callback follows. Takes NULL. */
void task_free(struct task *task);
void task_submit(struct task *task, const struct tenant *tenant, uint64_t connection);
/* `answer` is one of the task's served paths. */
void task_answer(struct task *task, const struct served_path *answer);

/* Whether it waits behind another job that its client does not feed. */
bool task_is_held_up(const struct task *task);
/* Puts a waiting task in another connection's share. False, with nothing done, if it would be held
 * up there. */
bool task_move(struct task *task, const struct tenant *tenant, uint64_t connection);
