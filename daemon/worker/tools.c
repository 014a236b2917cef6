#include "daemon/worker/tools.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/image/image.h"
#include "daemon/worker/changes.h"
#include "daemon/worker/compile.h"
#include "daemon/worker/fatbin.h"
#include "daemon/worker/headers.h"
#include "daemon/worker/link.h"
#include "daemon/worker/nvjitlink.h"
#include "daemon/worker/nvrtc.h"

/* It reads a header, so that an NVRTC that has stopped using the calls in files.c fails here. */
#define TEST_SOURCE "#include <stdbool.h>\n__global__ void test(float *x) { *x = 1 / *x; }\n"

/* Also the warm-up: what NVRTC loads at its first compile, no worker has to. */
static struct bytes test_compile(struct arena *arena, enum output output, const char *option,
                                 struct report *report)
{
    struct job *job = job_new(arena, JOB_COMPILE, 1);
    job->output = output;
    job->parts[0] = (struct part){.name = "test.cu", .data = bytes_of(TEST_SOURCE)};
    strings_add(&job->options, arena, option);
    struct work work = work_begin(job, -1, -1);
    compile_run(&work);
    if (work.outcome.code != CODE_OK)
        snprintf(report->problem, sizeof report->problem, "a test compile failed: %s %s",
                 work.outcome.message, buffer_text(&work.log));
    buffer_free(&work.log);
    return work.outcome.outputs[output];
}

static unsigned version_of(struct bytes data, enum input_type type, struct arena *arena)
{
    struct code_unit *unit;
    return data.size && image_units(data, type, arena, &unit) ? unit->version : 0;
}

static void test(struct arena *arena, struct report *report)
{
    struct bytes ptx = test_compile(arena, OUTPUT_PTX, "-arch=sm_90", report);
    report->ptx_version = version_of(ptx, INPUT_PTX, arena);
    const char *release = ptx.size ? strstr(ptx.data, ", V") : NULL;
    if (release)
        snprintf(report->release, sizeof report->release, "%.*s", (int)strcspn(release + 3, "\n"),
                 release + 3);
    if (report->linker_version)
        report->ltoir_version =
            version_of(test_compile(arena, OUTPUT_LTOIR, "-dlto", report), INPUT_LTOIR, arena);
}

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
        snprintf(report->problem, sizeof report->problem, "%s has no NVRTC of CUDA 12 or later",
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

    setenv("TMPDIR", VIRTUAL_ROOT "tmp", true);
    if (nvrtc_load(&layout, report) && headers_load(&layout.includes, report)) {
        load_linkers(&layout, arena, report);
        test(arena, report);
    }
    *changes = changes_descriptor();
}
