#include "daemon/server/manager.h"

#include <sys/socket.h>
#include <systemd/sd-daemon.h>

int manager_socket(void)
{
    bool passed = sd_listen_fds(true) >= 1 &&
                  sd_is_socket(SD_LISTEN_FDS_START, AF_UNIX, SOCK_STREAM, true) > 0;
    return passed ? SD_LISTEN_FDS_START : -1;
}

static void on_watchdog(void *context)
{
    struct manager *manager = context;
    sd_notify(false, "WATCHDOG=1");
    timer_start(manager->watchdog, manager->every_ms);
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

void manager_close(struct manager *manager)
{
    sd_notify(false, "STOPPING=1");
    timer_free(manager->watchdog);
}
