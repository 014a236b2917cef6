#include "daemon/worker/tools.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/worker/changes.h"
#include "daemon/worker/fatbin.h"
#include "daemon/worker/files.h"
#include "daemon/worker/headers.h"
#include "daemon/worker/link.h"
#include "daemon/worker/nvjitlink.h"
#include "daemon/worker/nvrtc.h"
#include "daemon/worker/pages.h"
#include "daemon/worker/selftest.h"
#include "daemon/worker/user_nvrtc.h"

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
        report->linker_version =
            nvjitlink_load(layout->nvjitlink, runtime, &identity, &report->linker_limits);
    report->has_fatbin = layout->nvfatbin && fatbin_load(layout->nvfatbin, &identity);
    report->linker = hasher_result(&identity);
}

void tools_load(const char *root, struct report *report, int *changes)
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
    *changes = changes_descriptor();
}

void tools_take_users(struct report *report)
{
    setenv("TMPDIR", FILES_TMPDIR, true);
    pages_keep_heap();
    if (user_nvrtc_receive(report) && headers_load(&(struct strings){0}, report) &&
        selftest_compile_apart(report))
        selftest_run(report);
}
