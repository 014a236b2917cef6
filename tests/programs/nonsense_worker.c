/* Stands in for cupj-worker. Its fork server is the real one. A worker does what its job's name
 * says, and then waits to be ended. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/worker/changes.h"
#include "daemon/worker/fork_server.h"
#include "daemon/worker/serve.h"

static int daemon_socket;

bool changes_found(void)
{
    return false;
}

static void send_frame(uint32_t type, uint32_t size, struct bytes body)
{
    send(daemon_socket, &(struct frame){type, size}, sizeof(struct frame), MSG_NOSIGNAL);
    send(daemon_socket, body.data, body.size, MSG_NOSIGNAL);
}

static void send_outcome(struct outcome outcome)
{
    struct buffer body = {0};
    outcome.message = outcome.hint = "";
    outcome_encode(&outcome, &body);
    send_frame(FRAME_DONE, (uint32_t)body.size, buffer_bytes(&body));
    buffer_free(&body);
}

static const struct job *receive_job(struct arena *arena)
{
    struct frame frame;
    if (recv(daemon_socket, &frame, sizeof frame, MSG_WAITALL) != sizeof frame)
        _Exit(0);
    char *body = arena_take(arena, frame.size);
    recv(daemon_socket, body, frame.size, MSG_WAITALL);
    return job_decode((struct bytes){body, frame.size}, arena);
}

void serve_jobs(int socket, bool sandboxed)
{
    (void)sandboxed;
    daemon_socket = socket;
    struct arena *arena = arena_new();
    const char *name = receive_job(arena)->parts[0].name;
    struct bytes nothing = bytes_of(""), path = {"a.h", 4};
    if (strcmp(name, "no start") != 0)
        send_frame(FRAME_STARTED, 0, nothing);

    if (strcmp(name, "second start") == 0) {
        send_frame(FRAME_STARTED, 0, nothing);
    } else if (strcmp(name, "unknown frame") == 0) {
        send_frame(77, 0, nothing);
    } else if (strcmp(name, "empty ask") == 0) {
        send_frame(FRAME_ASK, 0, nothing);
    } else if (strcmp(name, "endless path") == 0) {
        send_frame(FRAME_ASK, 3, bytes_of("a.h"));
    } else if (strcmp(name, "two asks") == 0) {
        send_frame(FRAME_ASK, path.size, path);
        send_frame(FRAME_ASK, path.size, path);
    } else if (strcmp(name, "garbage") == 0) {
        send_frame(FRAME_DONE, path.size, path);
    } else if (strcmp(name, "false pch") == 0) {
        send_outcome((struct outcome){.flags = OUTCOME_USED_PCH | OUTCOME_READ_MUCH});
    } else if (strcmp(name, "extra name") == 0) {
        send_outcome((struct outcome){.lowered = {&name, 1, 1}});
    } else if (strcmp(name, "large result") == 0) {
        send_outcome((struct outcome){.image = {arena_zeroed(arena, 200, MIB), 200 * MIB}});
    } else {
        send_outcome((struct outcome){0});
    }
    for (;;)
        pause();
}

int main(int count, char **arguments)
{
    static struct report report = {.version = 1300, .release = "13.0.0"};
    if (count < 3 || strcmp(arguments[2], "toolkit") != 0)
        snprintf(report.problem, sizeof report.problem, "no driver");
    fork_server_prepare();
    if (descriptor_send(FORK_SERVER_SOCKET, &report, sizeof report, -1) && !report.problem[0])
        fork_server_run(GIB, true);
    _Exit(0);
}
