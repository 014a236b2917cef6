#include "daemon/server/manager.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

int manager_socket(void)
{
    bool passed = sd_listen_fds(true) >= 1 &&
                  sd_is_socket(SD_LISTEN_FDS_START, AF_UNIX, SOCK_STREAM, true) > 0;
    return passed ? SD_LISTEN_FDS_START : -1;
}

static void notify_watchdog(void *context)
{
    (void)context;
    sd_notify(false, "WATCHDOG=1");
}

static void on_notified(void *context)
{
    struct manager *manager = context;
    manager->notifying = false;
    if (manager->watchdog)
        timer_start(manager->watchdog, manager->every_ms);
}

/* sd_notify() waits for a manager that does not read. */
static void on_watchdog(void *context)
{
    struct manager *manager = context;
    manager->notifying = true;
    loop_offload(SIZE_MAX, notify_watchdog, on_notified, manager);
}

void manager_open(struct manager *manager)
{
    uint64_t limit_us;
    *manager = (struct manager){.watchdog = timer_new(on_watchdog, manager)};
    sd_notify(false, "READY=1");
    if (sd_watchdog_enabled(false, &limit_us) > 0) {
        manager->every_ms = limit_us / 1000 / 3 + 1;
        on_watchdog(manager);
    }
}

static void ask_for_time(void *context)
{
    const struct manager *manager = context;
    sd_notifyf(false, "EXTEND_TIMEOUT_USEC=%" PRIu64, manager->wanted_ms * 1000);
}

static void on_asked(void *context)
{
    (void)context;
}

void manager_ask_for_time(struct manager *manager, uint64_t milliseconds)
{
    manager->wanted_ms = milliseconds;
    loop_offload(SIZE_MAX, ask_for_time, on_asked, manager);
}

void manager_close(struct manager *manager, uint64_t milliseconds)
{
    if (!manager->notifying)
        sd_notifyf(false, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRIu64, milliseconds * 1000);
    timer_free(manager->watchdog);
    manager->watchdog = NULL;
}

void manager_report_failure(const char *cause)
{
    sd_notifyf(false, "STATUS=%s", cause);
}
