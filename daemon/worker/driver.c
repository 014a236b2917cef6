#include "daemon/worker/driver.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/worker/library.h"
#include "daemon/worker/link.h"
#include "daemon/worker/sandbox.h"

/* From cuda.h. */
enum {
    ERROR_UNKNOWN = 999,
    DEVICE_MAX_THREADS_PER_BLOCK = 1,
    DEVICE_MAX_REGISTERS_PER_BLOCK = 12,
    DEVICE_MULTIPROCESSORS = 16,
    DEVICE_COMPUTE_MODE = 20,
    DEVICE_MAJOR = 75,
    DEVICE_MINOR = 76,
    DEVICE_MAX_SHARED_PER_BLOCK_OPTIN = 97,
    OPTION_INFO_LOG = 3,
    OPTION_INFO_LOG_SIZE = 4,
    OPTION_ERROR_LOG = 5,
    OPTION_ERROR_LOG_SIZE = 6,
    OPTION_TARGET = 9,
    TARGET_ACCELERATED = 0x10000,
    TARGET_FAMILY = 0x20000
};

enum {
    MOST_OPTIONS = 32,
    LOG_BYTES = 16 * MIB
};

/* The errors that the driver gives for an image, or for an option. Any other is the GPU's or the
 * driver's own. That covers all that cuda.h calls sticky, which a context repeats for good. */
static const int input_errors[] = {
    1,   /* INVALID_VALUE */
    200, /* INVALID_IMAGE */
    209, /* NO_BINARY_FOR_GPU */
    218, /* INVALID_PTX */
    222, /* UNSUPPORTED_PTX_VERSION */
    225, /* UNSUPPORTED_DEVSIDE_SYNC */
    300, /* INVALID_SOURCE */
    302, /* SHARED_OBJECT_SYMBOL_NOT_FOUND */
    303, /* SHARED_OBJECT_INIT_FAILED */
    500, /* NOT_FOUND */
    801, /* NOT_SUPPORTED */
};

static const int vendor_types[INPUT_TYPE_COUNT] = {[INPUT_CUBIN] = 0,
                                                   [INPUT_PTX] = 1,
                                                   [INPUT_FATBIN] = 2,
                                                   [INPUT_OBJECT] = 3,
                                                   [INPUT_LIBRARY] = 4};

static struct {
    int (*version)(int *);
    int (*error_name)(int, const char **);
    int (*init)(unsigned);
    int (*device_count)(int *);
    int (*device_get)(int *, int);
    int (*device_name)(char *, int, int);
    int (*device_uuid)(unsigned char *, int);
    int (*device_memory)(size_t *, int);
    int (*device_attribute)(int *, int, int);
    int (*context_retain)(void **, int);
    int (*context_set)(void *);
    int (*link_create)(unsigned, int *, void **, void **);
    int (*link_add)(void *, int, const void *, size_t, const char *, unsigned, int *, void **);
    int (*link_complete)(void *, void **, size_t *);
    int (*link_destroy)(void *);
    int (*module_load)(void **, const void *, unsigned, int *, void **);
    int (*module_unload)(void *);
    int (*module_function)(void **, void *, const char *);
    int (*function_attribute)(int *, int, void *);
    void *context;
} cuda;

static const struct symbol symbols[] = {
    {"cuDriverGetVersion", &cuda.version},
    {"cuGetErrorName", &cuda.error_name},
    {"cuInit", &cuda.init},
    {"cuDeviceGetCount", &cuda.device_count},
    {"cuDeviceGet", &cuda.device_get},
    {"cuDeviceGetName", &cuda.device_name},
    {"cuDeviceGetUuid_v2", &cuda.device_uuid},
    {"cuDeviceTotalMem_v2", &cuda.device_memory},
    {"cuDeviceGetAttribute", &cuda.device_attribute},
    {"cuDevicePrimaryCtxRetain", &cuda.context_retain},
    {"cuCtxSetCurrent", &cuda.context_set},
    {"cuLinkCreate_v2", &cuda.link_create},
    {"cuLinkAddData_v2", &cuda.link_add},
    {"cuLinkComplete", &cuda.link_complete},
    {"cuLinkDestroy", &cuda.link_destroy},
    {"cuModuleLoadDataEx", &cuda.module_load},
    {"cuModuleUnload", &cuda.module_unload},
    {"cuModuleGetFunction", &cuda.module_function},
    {"cuFuncGetAttribute", &cuda.function_attribute},
};

void driver_load(struct report *report)
{
    struct hasher identity;
    hasher_init(&identity);
    setenv("CUDA_CACHE_DISABLE", "1", true); /* a hit in it would lose the log */
    /* MPS serves one user at a time. As its client, the daemon would wait for another user's job to
     * end, and then keep the next one waiting. A driver that cannot reach it does without. */
    setenv("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent", false);
    int version = 0;
    struct link_map *map;
    void *library = library_load("libcuda.so.1", symbols, COUNT(symbols), &identity);
    if (!library)
        snprintf(report->problem, sizeof report->problem, "no NVIDIA driver (%s)", dlerror());
    else if (cuda.version(&version) != 0)
        snprintf(report->problem, sizeof report->problem, "libcuda.so.1 is a stub, not a driver");
    else if (dlinfo(library, RTLD_DI_LINKMAP, &map) == 0)
        broker_allow_driver(map->l_name);
    if (library) /* it would load this at its first PTX */
        library_load("libnvidia-ptxjitcompiler.so.1", NULL, 0, &identity);
    report->version = (unsigned)(version / 1000 * 100 + version % 1000 / 10);
    report->compiler = hasher_result(&identity);
}

static const char *error_name(int status)
{
    const char *name = NULL;
    cuda.error_name(status, &name);
    return name ? name : "an unknown error";
}

/* For calls whose failure is not the input's fault, and may have spoilt the context. */
static bool succeeded(struct work *work, const char *what, int status)
{
    const char *denied = sandbox_denial();
    work->last |= status != 0;
    return status == 0 || work_fail(work, CODE_UNAVAILABLE, "the driver could not %s: %s%s%s", what,
                                    error_name(status), denied ? "; the sandbox denied it " : "",
                                    denied ? denied : "");
}

static uint32_t attribute(int handle, int which)
{
    int value = 0;
    cuda.device_attribute(&value, which, handle);
    return (uint32_t)value;
}

static int describe(int ordinal, struct device *device)
{
    int handle = 0;
    unsigned char uuid[16] = {0};
    char hex[33];
    size_t memory = 0;
    cuda.device_get(&handle, ordinal);
    cuda.device_uuid(uuid, handle);
    cuda.device_memory(&memory, handle);
    *device = (struct device){
        .memory_bytes = memory,
        .arch = attribute(handle, DEVICE_MAJOR) * 10 + attribute(handle, DEVICE_MINOR),
        .multiprocessors = attribute(handle, DEVICE_MULTIPROCESSORS),
        .max_threads_per_block = attribute(handle, DEVICE_MAX_THREADS_PER_BLOCK),
        .max_shared_bytes_per_block = attribute(handle, DEVICE_MAX_SHARED_PER_BLOCK_OPTIN),
        .max_registers_per_block = attribute(handle, DEVICE_MAX_REGISTERS_PER_BLOCK),
        .exclusive = attribute(handle, DEVICE_COMPUTE_MODE) != 0};
    cuda.device_name(device->name, sizeof device->name - 1, handle);
    digest_hex(hex, uuid, sizeof uuid);
    snprintf(device->uuid, sizeof device->uuid, "GPU-%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8,
             hex + 12, hex + 16, hex + 20);
    return handle;
}

static bool count_devices(struct work *work, int *count)
{
    return succeeded(work, "start", cuda.init(0)) &&
           succeeded(work, "count the GPUs", cuda.device_count(count));
}

void driver_probe(struct work *work)
{
    int count;
    work->last = true;
    if (!count_devices(work, &count))
        return;
    struct device *devices =
        (struct device *)work_output(work, OUTPUT_OTHER, (size_t)count * sizeof *devices);
    for (int i = 0; i < count; i++)
        describe(i, &devices[i]);
}

/* From here on it parses what users send. */
static bool confine(struct work *work)
{
    broker_join();
    sandbox_open_with(broker_ask);
    const char *obstacle = sandbox_enter(SANDBOX_GPU);
    work->last |= obstacle != NULL;
    return !obstacle || work_fail(work, CODE_UNAVAILABLE, "%s", obstacle);
}

static bool enter_context(struct work *work)
{
    int count;
    sandbox_forget_denial();
    if (cuda.context || !count_devices(work, &count))
        return cuda.context != NULL;
    for (int i = 0; i < count; i++) {
        struct device device;
        int handle = describe(i, &device);
        if (strcmp(device.uuid, work->job->device) != 0)
            continue;
        if (!device.exclusive)
            return succeeded(work, "make a context", cuda.context_retain(&cuda.context, handle)) &&
                   succeeded(work, "use its context", cuda.context_set(cuda.context)) &&
                   confine(work);
        work->last = true;
        work_fail(work, CODE_UNAVAILABLE,
                  "%s is in exclusive mode, and a context of the daemon's would lock its user out",
                  device.uuid);
        return work_hint(work, "build without verify and without the driver's linker");
    }
    work->last = true;
    return work_fail(work, CODE_UNAVAILABLE, "%s has gone from this node", work->job->device);
}

void driver_hold(struct work *work)
{
    enter_context(work);
}

/* The driver writes into the values, and goes on using them until the link is destroyed. */
struct options {
    unsigned count;
    int keys[MOST_OPTIONS];
    void *values[MOST_OPTIONS];
    char *information, *errors;
};

/* A number goes into the pointer itself. */
static void add_option(struct options *options, int key, uintptr_t value)
{
    options->keys[options->count] = key;
    options->values[options->count++] = (void *)value;
}

static void open_logs(struct options *options)
{
    *options = (struct options){.information = memory_zeroed(LOG_BYTES, 1),
                                .errors = memory_zeroed(LOG_BYTES, 1)};
    add_option(options, OPTION_INFO_LOG, (uintptr_t)options->information);
    add_option(options, OPTION_INFO_LOG_SIZE, LOG_BYTES);
    add_option(options, OPTION_ERROR_LOG, (uintptr_t)options->errors);
    add_option(options, OPTION_ERROR_LOG_SIZE, LOG_BYTES);
}

/* The driver's linker gives ERROR_UNKNOWN for some inputs, and then says why. */
static bool is_inputs_fault(int status, bool has_message)
{
    for (size_t i = 0; i < COUNT(input_errors); i++)
        if (status == input_errors[i])
            return has_message || !sandbox_denial();
    return status == ERROR_UNKNOWN && has_message;
}

/* Ends a call that gave `status`. False, with the work failed, if the GPU or the driver is at
 * fault. A failure is kept only if the driver's log says what is wrong with the input. */
static bool close_logs(struct work *work, struct options *options, const char *what, int status)
{
    bool has_message = options->errors[0];
    work_log(work, (struct bytes){options->information, strnlen(options->information, LOG_BYTES)});
    work_log(work, (struct bytes){options->errors, strnlen(options->errors, LOG_BYTES)});
    free(options->information);
    free(options->errors);
    if (status != 0 && !has_message)
        work->outcome.flags |= OUTCOME_VOLATILE;
    return is_inputs_fault(status, has_message) || succeeded(work, what, status);
}

static bool attempt(struct work *work, const struct part *parts, size_t count)
{
    const struct job *job = work->job;
    struct options options;
    open_logs(&options);
    char suffix = job->arch.suffix;
    add_option(&options, OPTION_TARGET,
               job->arch.number + (suffix == 'a' ? TARGET_ACCELERATED
                                   : suffix      ? TARGET_FAMILY
                                                 : 0));
    for (size_t i = 0; i < job->options.count && options.count < MOST_OPTIONS; i++) {
        char *value;
        int key = (int)strtol(job->options.items[i], &value, 10);
        add_option(&options, key, strtoul(value + 1, NULL, 10));
    }

    void *state = NULL, *image = NULL;
    size_t size = 0;
    int status = cuda.link_create(options.count, options.keys, options.values, &state);
    for (size_t i = 0; i < count && status == 0; i++)
        status = cuda.link_add(state, vendor_types[parts[i].type], parts[i].data.data,
                               parts[i].data.size + (parts[i].type == INPUT_PTX), parts[i].name, 0,
                               NULL, NULL);
    if (status == 0)
        status = cuda.link_complete(state, &image, &size);
    if (status == 0) /* the image belongs to the link state */
        memcpy(work_output(work, OUTPUT_CUBIN, size), image, size);
    if (state)
        cuda.link_destroy(state);
    if (close_logs(work, &options, "link", status) && status != 0)
        buffer_printf(&work->log, "error: the driver's linker gave %s\n", error_name(status));
    return status == 0;
}

void driver_link(struct work *work)
{
    if (!enter_context(work))
        return;
    link_unpack(work->job);
    link_with_runtime(work, attempt, link_read_runtime(work->job->runtime, work->job->arena));
}

static int describe_kernels(struct work *work, void *module)
{
    const struct strings *names = &work->job->names;
    struct loaded_kernel *kernels =
        (struct loaded_kernel *)work_output(work, OUTPUT_OTHER, names->count * sizeof *kernels);
    int status = 0;
    for (size_t i = 0; i < names->count && status == 0; i++) {
        /* The struct's fields are the first CUfunction_attribute values, in order. */
        int values[sizeof *kernels / sizeof(int)] = {0};
        void *function;
        status = cuda.module_function(&function, module, names->items[i]);
        for (int which = 0; which < (int)COUNT(values) && status == 0; which++)
            status = cuda.function_attribute(&values[which], which, function);
        memcpy(&kernels[i], values, sizeof values);
    }
    return status;
}

void driver_verify(struct work *work)
{
    if (!enter_context(work))
        return;
    struct options options;
    void *module = NULL;
    open_logs(&options);
    int status = cuda.module_load(&module, work->job->parts[0].data.data, options.count,
                                  options.keys, options.values);
    if (status == 0) {
        status = describe_kernels(work, module);
        cuda.module_unload(module);
    }
    if (close_logs(work, &options, "load the image", status) && status != 0)
        work_fail(work, CODE_LINK_FAILED, "the driver refuses the image: %s", error_name(status));
}
