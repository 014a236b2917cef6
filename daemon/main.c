/* cupjd: the CUDA JIT service. docs/architecture.md is the map. */
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/server/listener.h"
#include "daemon/server/metrics.h"
#include "daemon/server/server.h"

/* After the last client has gone. */
enum {
    STORE_PATIENCE_MS = 10 * 1000,
    CHILD_PATIENCE_MS = 2000,
    EXIT_MS = STORE_PATIENCE_MS + CHILD_PATIENCE_MS + 1000,
    LAST_WAIT_TICK_MS = 100
};

static const int handled_signals[] = {SIGTERM, SIGINT, SIGCHLD};

struct daemon {
    struct config config;
    struct service service;
    struct server server;
    struct manager manager;
    struct metrics metrics;
    uv_signal_t signals[COUNT(handled_signals)];
    struct timer *last_wait;
    uint64_t stopped_at;
};

/* exit() would wait for the thread that is stuck. */
static _Noreturn void exit_at_once(void)
{
    log_warning("exiting without waiting any longer for the disk and the workers");
    _exit(0);
}

static void on_last_wait(void *context)
{
    struct daemon *daemon = context;
    if (loop_now() - daemon->stopped_at >= STORE_PATIENCE_MS || server_is_overdue(&daemon->server))
        exit_at_once();
    timer_start(daemon->last_wait, LAST_WAIT_TICK_MS);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct daemon *daemon = handle->data;
    if (number != SIGCHLD && daemon->last_wait)
        exit_at_once();
    else if (number != SIGCHLD)
        server_drain(&daemon->server);
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    defer_run_due();
}

/* A fork server ends when its socket closes. One that does not is killed as the daemon exits. */
static void await_children(void)
{
    pid_t reaped;
    for (int waited_ms = 0;
         (reaped = waitpid(-1, NULL, WNOHANG)) >= 0 && waited_ms < CHILD_PATIENCE_MS; waited_ms++)
        usleep(reaped ? 0 : 1000);
}

/* A build that has just begun may need a compile and then a link. */
static void on_draining(void *context)
{
    struct daemon *daemon = context;
    manager_ask_for_time(&daemon->manager, 2 * daemon->config.job_timeout_ms + EXIT_MS);
    metrics_close(&daemon->metrics);
}

static void on_stopped(void *context)
{
    struct daemon *daemon = context;
    for (size_t i = 0; i < COUNT(daemon->signals); i++)
        uv_unref((uv_handle_t *)&daemon->signals[i]);
    manager_close(&daemon->manager, EXIT_MS);
    service_close(&daemon->service);
    daemon->last_wait = timer_new(on_last_wait, daemon);
    daemon->stopped_at = loop_now();
    timer_start(daemon->last_wait, LAST_WAIT_TICK_MS);
}

/* From here on a signal changes nothing. */
static void close_own_handles(struct daemon *daemon)
{
    if (!daemon->last_wait)
        return;
    timer_free(daemon->last_wait);
    for (size_t i = 0; i < COUNT(daemon->signals); i++)
        uv_close((uv_handle_t *)&daemon->signals[i], NULL);
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    loop_run();
}

static void serve(struct daemon *daemon, struct listener listener)
{
    for (size_t i = 0; i < COUNT(daemon->signals); i++) {
        uv_signal_init(uv_default_loop(), &daemon->signals[i]);
        daemon->signals[i].data = daemon;
        uv_signal_start(&daemon->signals[i], on_signal, handled_signals[i]);
    }
    static const struct server_events events = {on_draining, on_stopped};
    server_start(&daemon->server, &daemon->service, listener, &events, daemon);
    log_line("version " CUPJ_VERSION " listening on %s, with %u workers",
             listener.path ? listener.path : "the service manager's socket",
             daemon->config.workers);
    manager_open(&daemon->manager);
}

static void report_exit(int status, void *context)
{
    (void)context;
    if (status != 0)
        manager_report_failure(log_worst());
}

int main(int argc, char **argv)
{
    (void)argc;
    struct daemon daemon = {0};
    struct arena *arena = arena_new();
    struct error error = {0};
    struct listener listener;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a file size limit is a full disk, not a death */
    /* Otherwise each large hit gives its buffers back to the kernel, and the next faults them in
     * again. */
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
    on_exit(report_exit, NULL);
    config_parse(&daemon.config, argv + 1, arena);

    if (listener_open(&listener, &daemon.config, &error)) {
        if (service_open(&daemon.service, &daemon.config, &error) &&
            metrics_open(&daemon.metrics, &daemon.service, &daemon.server.ops.counters, &error)) {
            serve(&daemon, listener);
        } else {
            listener_release(&listener);
            service_close(&daemon.service);
        }
    }
    if (error.code != CODE_OK)
        log_error("%s", error.message);
    loop_run();
    close_own_handles(&daemon);

    await_children();
    arena_release(arena);
    if (uv_loop_close(uv_default_loop()) != 0) {
        log_error("a handle was left open");
        return 1;
    }
    return error.code == CODE_OK ? 0 : error.code == CODE_BAD_REQUEST ? 2 : 1;
}
