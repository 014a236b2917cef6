/* cupj-worker: the only program that loads NVIDIA's code. cupjd starts it; see job/frames.h. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/descriptor.h"
#include "daemon/worker/driver.h"
#include "daemon/worker/fork_server.h"
#include "daemon/worker/tools.h"
#include "util/descriptors.h"

int main(int argc, char **argv)
{
    static struct report report;
    bool toolkit = argc == 5 && strcmp(argv[2], "toolkit") == 0;
    bool driver = argc == 4 && strcmp(argv[2], "driver") == 0;
    bool user = argc == 4 && strcmp(argv[2], "user") == 0;
    if (!(toolkit || driver || user) || strcmp(argv[1], FRAMES_VERSION) != 0) {
        snprintf(report.problem, sizeof report.problem,
                 "cupj-worker is of another release than the running daemon: restart cupjd");
        if (!descriptor_send(FORK_SERVER_SOCKET, &report, sizeof report, -1))
            fputs("cupj-worker is started by cupjd, not by hand\n", stderr);
        return 2;
    }

    /* The sandbox lets a worker use any descriptor that it has, such as one of the daemon's
     * starter. */
    descriptors_close_above(FORK_SERVER_SOCKET);
    fork_server_prepare();
    int changes = -1;
    if (toolkit)
        tools_load(argv[4], &report, &changes);
    else if (driver)
        driver_load(&report);
    else
        tools_take_users(&report);
    if (!descriptor_send(FORK_SERVER_SOCKET, &report, sizeof report, changes) || report.problem[0])
        _Exit(1);
    descriptor_close(&changes);

    fork_server_run(strtoull(argv[3], NULL, 10), !driver);
    _Exit(0); /* the vendor's exit handlers have nothing to save */
}
