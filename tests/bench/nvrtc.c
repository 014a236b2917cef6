#include "tests/bench/nvrtc.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/system.h"

typedef int size_getter(void *program, size_t *size);
typedef int data_getter(void *program, char *data);

static struct {
    void *handle;
    int major, minor;
    int (*version)(int *major, int *minor);
    int (*create)(void **program, const char *source, const char *name, int header_count,
                  const char *const *headers, const char *const *header_names);
    int (*compile)(void *program, int option_count, const char *const *options);
    int (*destroy)(void **program);
    size_getter *cubin_size, *log_size;
    data_getter *cubin, *log;
} nvrtc;

static const struct {
    const char *name;
    void *slot;
} symbols[] = {
    {"nvrtcVersion", &nvrtc.version},
    {"nvrtcCreateProgram", &nvrtc.create},
    {"nvrtcCompileProgram", &nvrtc.compile},
    {"nvrtcDestroyProgram", &nvrtc.destroy},
    {"nvrtcGetCUBINSize", &nvrtc.cubin_size},
    {"nvrtcGetCUBIN", &nvrtc.cubin},
    {"nvrtcGetProgramLogSize", &nvrtc.log_size},
    {"nvrtcGetProgramLog", &nvrtc.log},
};

void nvrtc_load(const char *library)
{
    if (nvrtc.handle)
        return;
    nvrtc.handle = dlopen(library, RTLD_NOW);
    if (!nvrtc.handle)
        fail("%s", dlerror());
    for (size_t i = 0; i < COUNT(symbols); i++) {
        void *address = dlsym(nvrtc.handle, symbols[i].name);
        if (!address)
            fail("%s has no %s", library, symbols[i].name);
        memcpy(symbols[i].slot, &address, sizeof address);
    }
    nvrtc.version(&nvrtc.major, &nvrtc.minor);

    /* A wheel's NVRTC does not find its builtins by itself. */
    char *builtins =
        format_text("%.*slibnvrtc-builtins.so.%d.%d", (int)(basename(library) - library), library,
                    nvrtc.major, nvrtc.minor);
    dlopen(builtins, RTLD_NOW);
    free(builtins);
}

bool nvrtc_is_at_least(int major, int minor)
{
    return nvrtc.major != major ? nvrtc.major > major : nvrtc.minor >= minor;
}

static char *fetch(void *program, size_getter *get_size, data_getter *get_data)
{
    size_t size = 0;
    char *data = get_size(program, &size) == 0 ? calloc(size + 1, 1) : NULL;
    if (!data || get_data(program, data) != 0)
        fail("NVRTC withholds its output");
    return data;
}

struct nvrtc_outcome nvrtc_compile(const char *name, const char *source, const char *const *options,
                                   int option_count)
{
    void *program;
    if (nvrtc.create(&program, source, name, 0, NULL, NULL) != 0)
        fail("NVRTC cannot create a program");
    struct nvrtc_outcome outcome = {.compiled = nvrtc.compile(program, option_count, options) == 0};
    if (outcome.compiled)
        free(fetch(program, nvrtc.cubin_size, nvrtc.cubin));
    outcome.log = fetch(program, nvrtc.log_size, nvrtc.log);
    nvrtc.destroy(&program);
    return outcome;
}
