#include "daemon/pool/worker.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "daemon/base/descriptor.h"

const struct error worker_nonsense = {CODE_WORKER_DIED, "the worker sent nonsense", ""};

void worker_fail(struct worker *worker, const struct error *cause)
{
    if (worker->state != WORKER_ENDING)
        worker->cause = *cause;
    worker_end(worker);
}

void worker_end(struct worker *worker)
{
    if (worker->state == WORKER_ENDING)
        return;
    worker->state = WORKER_ENDING;
    channel_close(&worker->channel);
    fork_server_kill(worker->server, &worker->child);
}

static void explain(struct error *cause, const struct control *exit)
{
    if (!exit)
        error_set(cause, CODE_WORKER_DIED, "the worker's fork server died");
    else if (exit->out_of_memory) {
        error_set(cause, CODE_WORKER_DIED, "the job ran out of memory: over the limit job_memory");
        error_hint(cause, "raise cupjd's --job-memory, or split the source");
    } else if (exit->status == -1)
        error_set(cause, CODE_BUSY,
                  "no worker could be forked: the node is short of memory or processes");
    else if (!WIFSIGNALED(exit->status))
        error_set(cause, CODE_WORKER_DIED, "the worker exited with status %d",
                  WEXITSTATUS(exit->status));
    else {
        int signal = WTERMSIG(exit->status);
        error_set(cause, CODE_WORKER_DIED, "the worker died of signal %d (%s)", signal,
                  strsignal(signal));
        if (signal == SIGKILL)
            error_hint(cause,
                       "if nobody killed it, the node or the daemon's cgroup ran out of memory");
    }
}

static void on_exit_of(struct child *child, const struct control *exit)
{
    struct worker *worker = OWNER(child, struct worker, child);
    worker->state = WORKER_ENDING;
    channel_close(&worker->channel);
    if (worker->cause.code == CODE_OK)
        explain(&worker->cause, exit);
    worker->events->ended(worker);
    fork_server_release(worker->server);
    free(worker);
}

static bool is_expected(const struct worker *worker, struct frame frame)
{
    /* One that spoke before it had read what it was sent could make that pile up. */
    if (worker->state != WORKER_BUSY || worker->channel.queued)
        return false;
    if (!worker->started)
        return frame.type == FRAME_STARTED && frame.size == 0;
    if (frame.type == FRAME_ASK)
        return frame.size > 0 && frame.size <= LIMIT_LINE_BYTES;
    return frame.type == FRAME_DONE || frame.type == FRAME_LAST;
}

static void handle(struct worker *worker, struct frame frame)
{
    struct delivery delivery;
    channel_consume(&worker->channel, sizeof frame);
    delivery.owner = channel_take(&worker->channel, frame.size, &delivery.outcome);
    if (frame.type == FRAME_STARTED) {
        worker->started = true;
        worker->events->started(worker);
    } else if (frame.type == FRAME_ASK) {
        worker->state = WORKER_ASKING;
        struct bytes paths = delivery.outcome;
        worker->events->asked(worker, paths.data, bytes_after(paths, strlen(paths.data) + 1));
        buffer_free(&delivery.owner);
    } else {
        worker->state = WORKER_IDLE;
        worker->was_idle = true;
        /* NVRTC and nvJitLink keep some of a job's options for the life of a process. */
        if (frame.type == FRAME_LAST || worker->server->venue == VENUE_SANDBOX)
            worker_end(worker);
        worker->events->finished(worker, delivery);
    }
}

static void on_channel(void *context)
{
    struct worker *worker = context;
    for (struct frame frame; channel_input(&worker->channel).size >= sizeof frame;) {
        struct bytes input = channel_input(&worker->channel);
        memcpy(&frame, input.data, sizeof frame);
        if (!is_expected(worker, frame))
            worker->cause = worker_nonsense;
        else if (frame.size > LIMIT_RESULT_BYTES)
            error_limit(&worker->cause, CODE_TOO_LARGE, "the result", LIMIT_RESULT_BYTES);
        if (worker->cause.code != CODE_OK || input.size - sizeof frame < frame.size)
            break;
        if (frame.type == FRAME_ASK && input.data[sizeof frame + frame.size - 1]) {
            worker->cause = worker_nonsense;
            break;
        }
        handle(worker, frame);
    }
    if (worker->channel.ended || worker->channel.broken || worker->cause.code != CODE_OK)
        worker_end(worker);
}

struct worker *worker_new(struct fork_server *server, const struct worker_events *events)
{
    struct worker *worker = NEW(struct worker);
    worker->child.exited = on_exit_of;
    int socket = fork_server_fork(server, &worker->child);
    if (socket < 0) {
        free(worker);
        return NULL;
    }
    worker->server = fork_server_hold(server);
    worker->events = events;
    channel_open(&worker->channel, socket, on_channel, worker);
    return worker;
}

void worker_start(struct worker *worker, struct buffer frame, int fd)
{
    worker->state = WORKER_BUSY;
    worker->started = false;
    if (fd >= 0 && descriptor_send(worker->channel.fd, frame.data, sizeof(struct frame), fd))
        buffer_drop_front(&frame, sizeof(struct frame));
    channel_send(&worker->channel, frame);
}

void worker_answer(struct worker *worker, struct buffer frame)
{
    if (worker->state == WORKER_ASKING)
        worker->state = WORKER_BUSY;
    channel_send(&worker->channel, frame);
}
