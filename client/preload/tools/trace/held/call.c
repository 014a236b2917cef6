/* A program that nvcc has started asks a held process to do its work, before its own main() runs.
 * If that does not succeed, main() runs as ever. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/preload/tools/trace/held/bounds.h"
#include "client/preload/tools/trace/held/pages.h"
#include "client/preload/tools/trace/held/process.h"
#include "client/preload/tools/trace/process.h"

/* libc and the loader read these where no hook sees it. */
#define UNSEEN_VARIABLES "@(LD_PRELOAD|LANG|LANGUAGE|LC_*|LOCPATH|OUTPUT_CHARSET|TZ)=*"
#define LOOK_EVERY_MS 250

struct call {
    struct notes *notes;
    struct plan plan;
    struct held_request request;
    struct held_answer answer;
    struct sockaddr_un address;
    uint64_t flaw_key;
    int connection;
    bool has_started_it;
};

static bool fail(struct call *call, const char *why)
{
    snprintf(call->answer.failure, sizeof call->answer.failure, "%s", why);
    return false;
}

static bool fill(int *fd, struct bytes content)
{
    *fd = memfd_create("cupj-held", MFD_CLOEXEC);
    return *fd >= 0 && bytes_write(*fd, content);
}

static bool prepare_request(struct call *call)
{
    const struct plan *plan = &call->plan;
    struct held_request *request = &call->request;
    int *fds = request->fds;
    request->opening = checksum_of(buffer_bytes(&plan->opening));
    sched_getaffinity(0, sizeof request->cores, &request->cores);
    snprintf(request->source, sizeof request->source, "%s", plan->source);
    bool is_ready = fill(&fds[SLOT_STDOUT], bytes_of("")) &&
                    fill(&fds[SLOT_STDERR], bytes_of("")) &&
                    fill(&fds[SLOT_INPUT], buffer_bytes(&plan->rest)) &&
                    (fds[SLOT_FOLDER] = plan_open_folder(plan)) >= 0 &&
                    (fds[SLOT_NOTES] = fcntl(process_notes_fd(), F_DUPFD_CLOEXEC, 0)) >= 0;
    for (size_t i = 0; i < plan->alias_count && is_ready; i++) {
        const struct alias *alias = &plan->aliases[i];
        if (alias->role == ROLE_FILE)
            is_ready =
                fill(&fds[alias->slot],
                     alias->slot == plan->module_slot ? buffer_bytes(&plan->module) : bytes_of(""));
    }
    return is_ready || fail(call, strerror(errno));
}

/* The name is in no folder, so nothing is left when the process ends. */
static bool name_socket(struct call *call)
{
    struct buffer *key = &call->plan.key;
    buffer_add(key, &call->notes->held.key, sizeof call->notes->held.key);
    for (char **variable = environ; *variable; variable++)
        if (fnmatch(UNSEEN_VARIABLES, *variable, FNM_EXTMATCH) == 0)
            buffer_add_string(key, *variable);
    buffer_add_string(key, call->notes->temporary);
    buffer_add_decimal(key, (uint64_t)isatty(STDERR_FILENO));
    if (!bounds_add_rights(key) || key->failed)
        return fail(call, "/proc does not show this process");
    struct checksum name = checksum_of(buffer_bytes(key));
    call->flaw_key = name.low;
    call->address.sun_family = AF_UNIX;
    snprintf(call->address.sun_path + 1, sizeof call->address.sun_path - 1,
             "cupj-held-%016" PRIx64 "%016" PRIx64, name.high, name.low);
    return true;
}

static bool connect_to_held(struct call *call)
{
    if (call->connection < 0)
        call->connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return connect(call->connection, (struct sockaddr *)&call->address, sizeof call->address) == 0;
}

/* A stopped process would keep the run waiting, and not end with its job. */
static void converse(struct call *call)
{
    pid_t watched = bounds_peer(call->connection);
    if (!watched)
        fail(call, "the held process has ended, or has other rights");
    else
        send(call->connection, &call->request, sizeof call->request, MSG_NOSIGNAL);
    unsigned runs = 0;
    for (; watched; watched = call->answer.fork) {
        runs = call->answer.runs;
        notes_add_process(call->notes, watched);
        while (poll(&(struct pollfd){call->connection, POLLIN, 0}, 1, LOOK_EVERY_MS) <= 0)
            if (bounds_state_of(watched) == 'T')
                kill(watched, SIGKILL);
        if (recv(call->connection, &call->answer, sizeof call->answer, 0) != sizeof call->answer)
            call->answer = (struct held_answer){.failure = "the held process has ended"};
    }
    if (call->answer.is_outdated && runs <= 1)
        call->notes->held.was_wasted = true;
}

/* True in a process that is to be held. */
static bool ask(struct call *call)
{
    if (!prepare_request(call) || !name_socket(call))
        return false;
    if (!connect_to_held(call)) {
        if (tally_has_seen(tally_open(), call->flaw_key))
            return fail(call, "its opening could not be held before");
        if (!bounds_allow_another())
            return fail(call, "too little memory is free");
        if (held_start(&call->plan, call->notes, &call->address, call->flaw_key))
            return true;
        call->has_started_it = true;
        if (!connect_to_held(call))
            return fail(call, "cannot start a process to hold");
    }
    converse(call);
    return false;
}

/* Comes after the tracer's own start. */
__attribute__((constructor(TRACER_STARTS + 1))) static void call_held(int count, char **arguments)
{
    (void)count;
    static struct call call; /* a held process keeps the plan */
    struct notes *notes = call.notes = process_enter();
    if (!notes)
        return;
    process_leave();
    bool may_be_held = notes->held.line && !notes->records_places &&
                       (process_only_preprocesses() || process_habit() == HABIT_FRONT_END);
    /* A tenth of what is left of a compile goes into small pages. */
    if (may_be_held || (notes->held.resumed && process_habit() >= HABIT_PREPROCESS))
        pages_use_huge();
    if (!may_be_held)
        return;
    call.connection = -1;
    memset(call.request.fds, -1, sizeof call.request.fds);
    const char *failure = "";
    if (plan_make(&call.plan, notes, arguments)) {
        process_enter();
        if (ask(&call))
            return;
        process_leave();
        failure = *call.answer.failure
                      ? call.answer.failure
                      : plan_deliver(&call.plan, call.request.fds, call.answer.written);
    }
    if (!failure) {
        notes->held.spent_us += (uint64_t)(1000 * (call.answer.opening_ms + call.answer.rest_ms));
        notes->held.saved_us += call.has_started_it ? 0 : (uint64_t)(1000 * call.answer.opening_ms);
        notes->held.resumed += !call.has_started_it;
        process_end(false);
        _Exit(EXIT_SUCCESS);
    }
    if (*failure)
        notes_say_not_held(notes, "%s: %s", basename(process_program()), failure);
    process_enter();
    close(call.connection);
    for (size_t i = 0; i < COUNT(call.request.fds); i++)
        close(call.request.fds[i]);
    plan_free(&call.plan);
    process_leave();
}
