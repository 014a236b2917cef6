/* cupj-worker: the only program that loads NVIDIA's code. cupjd starts it; see job/frames.h. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/descriptor.h"
#include "daemon/job/frames.h"
#include "daemon/worker/changes.h"
#include "daemon/worker/driver.h"
#include "daemon/worker/fatbin.h"
#include "daemon/worker/files.h"
#include "daemon/worker/fork_server.h"
#include "daemon/worker/forks.h"
#include "daemon/worker/headers.h"
#include "daemon/worker/link.h"
#include "daemon/worker/nvjitlink.h"
#include "daemon/worker/nvrtc.h"
#include "daemon/worker/selftest.h"

static void load_linkers(const struct layout *layout, struct arena *arena, struct report *report)
{
    struct hasher identity;
    hasher_init(&identity);
    struct bytes runtime =
        layout->runtime ? link_read_runtime(layout->runtime, arena) : bytes_of("");
    hasher_bytes(&identity, runtime);
    if (runtime.size)
        snprintf(report->runtime, sizeof report->runtime, "%s", layout->runtime);
    if (layout->nvjitlink)
        nvjitlink_load(layout->nvjitlink, runtime, &identity, report);
    report->has_fatbin = layout->nvfatbin && fatbin_load(layout->nvfatbin, &identity);
    report->linker = hasher_result(&identity);
}

/* Sets a fork server up with one toolkit, and proves that it works. Fills the report, with its
 * problem if there is one. */
static void tools_load(const char *root, struct report *report)
{
    static struct arena *arena; /* for the life of the process */
    arena = arena_new();
    struct layout layout;
    if (!layout_find(&layout, root, arena)) {
        snprintf(report->problem, sizeof report->problem,
                 errno == ENOENT ? "%s has no NVRTC of CUDA 12 or later" : "cannot read %s: %m",
                 root);
        return;
    }
    snprintf(report->library, sizeof report->library, "%s", layout.nvrtc);
    const char *pieces[] = {layout.nvrtc, layout.builtins, layout.nvjitlink, layout.nvfatbin,
                            layout.runtime};
    for (size_t i = 0; i < COUNT(pieces); i++)
        if (pieces[i])
            changes_watch(pieces[i]);
    changes_watch_link(root);

    setenv("TMPDIR", FILES_TMPDIR, true);
    struct hasher identity;
    hasher_init(&identity);
    if (nvrtc_load(&layout, &identity, report) && headers_load(&layout.includes, report)) {
        report->compiler = hasher_result(&identity);
        load_linkers(&layout, arena, report);
        pages_keep_heap();
        if (selftest_compile(report))
            selftest_run(report);
    }
}

/* Likewise for an NVRTC that a user has brought, whose files come on the server's socket. */
static void tools_take_users(struct report *report)
{
    setenv("TMPDIR", FILES_TMPDIR, true);
    pages_keep_heap();
    if (user_nvrtc_receive(report) && headers_load(&(struct strings){0}, report) &&
        selftest_compile_apart(report))
        selftest_run(report);
}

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
    if (toolkit)
        tools_load(argv[4], &report);
    else if (driver)
        driver_load(&report);
    else
        tools_take_users(&report);
    int changes = changes_descriptor();
    if (!descriptor_send(FORK_SERVER_SOCKET, &report, sizeof report, changes) || report.problem[0])
        _Exit(1);
    descriptor_close(&changes);

    fork_server_run(strtoull(argv[3], NULL, 10), !driver);
    _Exit(0); /* the vendor's exit handlers have nothing to save */
}
