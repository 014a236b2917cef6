#include "daemon/worker/serve.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/worker/compile.h"
#include "daemon/worker/driver.h"
#include "daemon/worker/fatbin.h"
#include "daemon/worker/forks.h"
#include "daemon/worker/nvjitlink.h"
#include "daemon/worker/nvrtc.h"
#include "daemon/worker/sandbox.h"
#include "proto/protocol.h"

/* The allocator keeps what a large job took, so a GPU's worker that has grown this far is
 * replaced. */
#define RETIRE_ABOVE_BYTES GIB

/* clang-format off */
void (*const runners[JOB_KIND_COUNT])(struct work *) = {
    [JOB_COMPILE] = compile_run,
    [JOB_EXACT_COMPILE] = compile_exact,
    [JOB_PRECOMPILE] = compile_pch,
    [JOB_EXACT_PRECOMPILE] = compile_pch,
    [JOB_LINK] = nvjitlink_run,
    [JOB_BUNDLE] = fatbin_run,
    [JOB_DRIVER_LINK] = driver_link,
    [JOB_VERIFY] = driver_verify,
    [JOB_PROBE] = driver_probe,
    [JOB_HOLD] = driver_hold,
};
/* clang-format on */

static int daemon_socket;

/* A worker that has lost the daemon has nothing left to do, so these exit on any failure. */
static void receive_exactly(char *data, size_t size)
{
    for (ssize_t got; size; data += got, size -= (size_t)got)
        if ((got = TEMP_FAILURE_RETRY(read(daemon_socket, data, size))) <= 0)
            _Exit(0);
}

static struct bytes receive_frame(struct arena *arena, int *fd)
{
    struct frame frame;
    ssize_t got = descriptor_receive(daemon_socket, &frame, sizeof frame, fd);
    if (got <= 0)
        _Exit(0);
    receive_exactly((char *)&frame + got, sizeof frame - (size_t)got);
    char *body = memory_resize(NULL, frame.size, 1);
    arena_own(arena, free, body);
    receive_exactly(body, frame.size);
    return (struct bytes){body, frame.size};
}

static void send_frame(struct buffer *frame)
{
    frame_end(frame);
    struct buffer whole = memory_take(frame);
    for (struct bytes left = buffer_bytes(&whole); left.size;) {
        ssize_t sent = TEMP_FAILURE_RETRY(send(daemon_socket, left.data, left.size, MSG_NOSIGNAL));
        if (sent <= 0)
            _Exit(0);
        left = bytes_after(left, (size_t)sent);
    }
    buffer_free(&whole);
}

static struct served_file ask_daemon(const char *path, struct strings guesses,
                                     struct bytes *content, struct arena *arena)
{
    struct served_file file = {.kind = STAMP_ABSENT};
    struct buffer ask = {0};
    frame_begin(&ask, FRAME_ASK);
    buffer_add_string(&ask, path);
    for (size_t i = 0; i < guesses.count; i++)
        buffer_add_string(&ask, guesses.items[i]);
    send_frame(&ask);

    int none;
    struct reader answer = {receive_frame(arena, &none), false};
    reader_copy(&answer, &file, sizeof file);
    *content = answer.left;
    return file;
}

static bool has_grown(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 &&
           (size_t)usage.ru_maxrss * KIB > RETIRE_ABOVE_BYTES;
}

/* False if this was the worker's last job. */
static bool serve_one(const char *obstacle)
{
    struct arena *arena = arena_new();
    struct buffer frame = {0};
    int pch;
    struct job *job = job_decode(receive_frame(arena, &pch), arena);
    if (!job)
        _Exit(1);
    frame_begin(&frame, FRAME_STARTED);
    send_frame(&frame);

    struct work work = work_begin(job);
    work.pch = pch;
    work.ask = ask_daemon;
    uint64_t start = work_clock_us(CLOCK_MONOTONIC);
    uint64_t cpu_start = work_clock_us(CLOCK_PROCESS_CPUTIME_ID);
    work_forget_printed();
    if (obstacle)
        work_fail(&work, CODE_UNAVAILABLE, "%s", obstacle);
    else
        runners[job->kind](&work);
    blame_check(&work);
    work.outcome.wall_us = work_clock_us(CLOCK_MONOTONIC) - start;
    work.outcome.cpu_us = work_clock_us(CLOCK_PROCESS_CPUTIME_ID) - cpu_start;
    work.outcome.log = buffer_bytes(&work.log);
    work.last |= has_grown();
    descriptor_close(&work.pch);

    frame_begin(&frame, work.last ? FRAME_LAST : FRAME_DONE);
    outcome_encode(&work.outcome, &frame);
    send_frame(&frame);
    buffer_free(&work.log);
    arena_release(arena);
    return !work.last;
}

static void volunteer_for_the_oom_killer(void)
{
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    dprintf(fd, "1000");
    descriptor_close(&fd);
}

const char *serve_isolate(bool sandboxed)
{
    /* The daemon's log is not for the worker to write, and nvJitLink prints errors that matter. */
    if (!work_capture_printed())
        _Exit(1);
    volunteer_for_the_oom_killer();
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (user_nvrtc_is_held())
        return user_nvrtc_enter();
    return sandboxed ? sandbox_enter(SANDBOX_COMPILER) : NULL;
}

void serve_jobs(int socket, bool sandboxed)
{
    daemon_socket = socket;
    if (sandboxed)
        pages_copy_ahead();
    const char *obstacle = serve_isolate(sandboxed);
    while (serve_one(obstacle))
        continue;
    /* The daemon hangs up once it has the last outcome. An exit before that could overtake it. */
    receive_exactly(&(char){0}, 1);
    _Exit(0);
}
