#include "daemon/worker/fatbin.h"

#include <string.h>

#include "daemon/worker/library.h"

typedef struct fatbin_state *state;

static struct {
    const char *(*error_string)(int);
    int (*create)(state *, const char **, size_t);
    int (*destroy)(state *);
    int (*add_ptx)(state, const char *, size_t, const char *, const char *, const char *);
    int (*add_cubin)(state, const void *, size_t, const char *, const char *);
    int (*size)(state, size_t *);
    int (*get)(state, void *);
} fatbin;

static const struct symbol symbols[] = {
    {"nvFatbinGetErrorString", &fatbin.error_string},
    {"nvFatbinCreate", &fatbin.create},
    {"nvFatbinDestroy", &fatbin.destroy},
    {"nvFatbinAddPTX", &fatbin.add_ptx},
    {"nvFatbinAddCubin", &fatbin.add_cubin},
    {"nvFatbinSize", &fatbin.size},
    {"nvFatbinGet", &fatbin.get},
};

bool fatbin_load(const char *path, struct hasher *identity)
{
    return library_load(path, symbols, COUNT(symbols), identity) != NULL;
}

static int add(state handle, const struct part *part)
{
    const char *number = strchr(part->name, '_') + 1; /* it takes 90a, not sm_90a */
    if (part->type == INPUT_PTX)
        return fatbin.add_ptx(handle, part->data.data, part->data.size + 1, number, part->name, "");
    return fatbin.add_cubin(handle, part->data.data, part->data.size, number, part->name);
}

void fatbin_run(struct work *work)
{
    state handle = NULL;
    size_t size = 0;
    /* Uncompressed, it loads faster and can be inspected. */
    int status = fatbin.create(&handle, (const char *[]){"-compress=false"}, 1);
    for (size_t i = 0; i < work->job->part_count && status == 0; i++)
        status = add(handle, &work->job->parts[i]);
    if (status == 0)
        status = fatbin.size(handle, &size);
    if (status == 0)
        status = fatbin.get(handle, work_output(work, OUTPUT_OTHER, size));
    if (status != 0)
        work_fail(work, CODE_LINK_FAILED, "nvFatbin failed: %s", fatbin.error_string(status));
    if (handle)
        fatbin.destroy(&handle);
    work_log_printed(work);
}
