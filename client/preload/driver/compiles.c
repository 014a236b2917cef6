#include "client/preload/driver/compiles.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/preload/common/libcupj.h"
#include "client/preload/common/loader.h"
#include "client/preload/common/report.h"

#define NOT_STORED "it failed, or is larger than $CUDA_CACHE_MAXSIZE"

enum {
    LOOK_EVERY_MS = 500,
    MOST_LOOKS_WITH_IO = 4,
    LONGEST_SLEEP_MS = 3000,
    LONGEST_SPIN_MS = 15000
};

struct compile {
    struct compile *next;
    char name[ENTRY_NAME_LENGTH + 1];
    cupj_action *action;
    pid_t thread;
    const void *frame;

    /* What its thread has done. */
    int64_t began_ms;
    struct count {
        uint64_t value;
        int64_t changed_ms;
    } ticks, faults, reads;
    unsigned looks_with_io;
};

/* Under the lock. A child of fork() has none of its parent's. */
static struct {
    _Atomic pid_t owner;
    struct compile *first;
    atomic_size_t count;
    bool has_keeper;
} compiles;

void compiles_end(cupj_action *action, const char *name, const char *why)
{
    const struct libcupj *cupj = libcupj();
    if (why)
        cupj->action_abandon(action, why);
    const char *tier = cupj->action_cache(action), *message = cupj->action_message(action);
    struct use use = {ENTRY_KIND, strcmp(tier, "miss") != 0 ? tier : NULL,
                      .not_kept = *message ? message : NULL};
    report_tool(use, name);
    cupj->action_free(action);
}

/* The list. */

typedef bool compile_test(struct compile *compile, const void *context);

static pid_t this_thread(void)
{
    return (pid_t)syscall(SYS_gettid);
}

static bool is_any(struct compile *compile, const void *unused)
{
    return (void)compile, (void)unused, true;
}

static bool is_named(struct compile *compile, const void *name)
{
    return strcmp(compile->name, name) == 0;
}

static bool is_another_threads(struct compile *compile, const void *unused)
{
    return (void)unused, compile->thread != this_thread();
}

/* A look-up from no deeper in the stack is not part of it. */
static bool has_returned(struct compile *compile, const void *frame)
{
    return compile->thread == this_thread() && compile->frame <= frame;
}

static void lock_list(void)
{
    lock();
    if (compiles.owner != getpid())
        memset(&compiles, 0, sizeof compiles);
    compiles.owner = getpid();
}

static struct compile **find_compile(compile_test *test, const void *context)
{
    struct compile **place = &compiles.first;
    while (*place && !test(*place, context))
        place = &(*place)->next;
    return place;
}

static bool has_compile(compile_test *test, const void *context)
{
    lock_list();
    bool found = *find_compile(test, context);
    unlock();
    return found;
}

static struct compile *take_compile(compile_test *test, const void *context)
{
    lock_list();
    struct compile **place = find_compile(test, context), *compile = *place;
    if (compile) {
        *place = compile->next;
        compiles.count--;
    }
    unlock();
    return compile;
}

static void give_up(compile_test *test, const void *context)
{
    for (struct compile *compile; (compile = take_compile(test, context)); free(compile))
        compiles_end(compile->action, compile->name, NOT_STORED);
}

/* The keeper: a thread that renews the leases, for as long as there are any. */

/* The number after so many blanks in one of the thread's files, counted from `mark`; or 0. */
static uint64_t figure_of(pid_t thread, const char *file, const char *mark, int blanks)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/%s", thread, file);
    struct buffer text = {0};
    buffer_read_file(&text, path, 4 * KIB);
    const char *at = strstr(buffer_text(&text), mark);
    while (at && blanks--)
        at = strchr(at + 1, ' ');
    uint64_t figure = at ? strtoull(at, NULL, 10) : 0;
    buffer_free(&text);
    return figure;
}

/* For how long the count has been the same. */
static int64_t update(struct count *count, uint64_t value, int64_t now)
{
    if (value != count->value || !count->changed_ms)
        *count = (struct count){value, now};
    return now - count->changed_ms;
}

/* A compiler computes, reads no files, and takes new memory, though one long pass may take none. A
 * program that has gone on sleeps, reads files, or spins as it waits for the GPU. */
static bool seems_over(struct compile *compile, const void *unused)
{
    (void)unused;
    int64_t now = clock_ms(), age_ms = now - compile->began_ms;
    pid_t thread = compile->thread;
    int64_t idle_ms = update(&compile->ticks, figure_of(thread, "stat", ") ", 12), now);
    int64_t steady_ms = update(&compile->faults, figure_of(thread, "stat", ") ", 8), now);
    compile->looks_with_io += !update(&compile->reads, figure_of(thread, "io", "syscr:", 1), now);
    libcupj()->action_renew(compile->action);
    return (idle_ms >= LONGEST_SLEEP_MS && steady_ms >= LONGEST_SLEEP_MS) ||
           steady_ms > LONGEST_SPIN_MS + (age_ms - steady_ms) ||
           compile->looks_with_io > MOST_LOOKS_WITH_IO || age_ms > LONGEST_COMPILE_MS;
}

static void *keep_leases(void *unused)
{
    for (bool goes_on = true; goes_on;) {
        clock_sleep(LOOK_EVERY_MS);
        give_up(seems_over, NULL);
        lock_list();
        goes_on = compiles.has_keeper = compiles.first;
        unlock();
    }
    return unused;
}

/* It takes none of the program's signals. Without it, each lease simply runs out. */
static void start_keeper(void)
{
    pthread_t keeper;
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    if (pthread_create(&keeper, NULL, keep_leases, NULL) == 0)
        pthread_detach(keeper);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
}

void compiles_add(const char *name, cupj_action *action, const void *frame)
{
    struct compile *compile = malloc(sizeof *compile);
    if (!compile) {
        compiles_end(action, name, "out of memory");
        return;
    }
    int64_t now = clock_ms();
    lock_list();
    *compile = (struct compile){compiles.first, "", action, this_thread(), frame, .began_ms = now};
    memcpy(compile->name, name, ENTRY_NAME_LENGTH);
    compiles.first = compile;
    compiles.count++;
    bool had_keeper = compiles.has_keeper;
    compiles.has_keeper = true;
    unlock();
    if (!had_keeper)
        start_keeper();
}

void compiles_note_look_up(const void *frame)
{
    give_up(has_returned, frame);
}

cupj_action *compiles_take(const char *name)
{
    struct compile *compile = take_compile(is_named, name);
    cupj_action *action = compile ? compile->action : NULL;
    free(compile);
    return action;
}

bool compiles_have(const char *name)
{
    return has_compile(is_named, name);
}

bool compiles_are_running(void)
{
    return has_compile(is_any, NULL);
}

bool compiles_on_other_threads(void)
{
    return has_compile(is_another_threads, NULL);
}

void compiles_give_up(void)
{
    if (compiles.count)
        give_up(is_any, NULL);
}

void compiles_count(void)
{
    for (size_t left = compiles.count; left && compiles.owner == getpid(); left--)
        tally_count(&(struct use){ENTRY_KIND, .not_kept = NOT_STORED});
}
