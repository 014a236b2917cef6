#include "tests/bench/job.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/bench/system.h"

const struct kernel kernel_small = {
    .name = "small.cu",
    .includes = "",
    .code = "__global__ void saxpy(int n, float a, const float *x, float *y) {\n"
            "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
            "    if (i < n) y[i] = a * x[i] + y[i] + variant;\n"
            "}\n",
    .repeats = 7,
};

const struct kernel kernel_fp16 = {
    .name = "fp16.cu",
    .includes = "#include <cuda_fp16.h>\n"
                "#include <cuda_bf16.h>\n"
                "#include <cuda_fp8.h>\n",
    .code = "__global__ void blend(const __half *x, const __nv_bfloat16 *y, __nv_fp8_e4m3 *z) {\n"
            "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
            "    z[i] = __nv_fp8_e4m3(__half2float(x[i]) * variant + __bfloat162float(y[i]));\n"
            "}\n",
    .repeats = 5,
};

#define CUB_INCLUDES                                                                               \
    "#include <cub/block/block_load.cuh>\n"                                                        \
    "#include <cub/block/block_reduce.cuh>\n"                                                      \
    "#include <cub/block/block_scan.cuh>\n"

static const char cub_code[] =
    "__global__ void sum(const int *in, int *out) {\n"
    "    using Reduce = cub::BlockReduce<int, 128>;\n"
    "    __shared__ Reduce::TempStorage storage;\n"
    "    int total = Reduce(storage).Sum(in[blockIdx.x * 128 + threadIdx.x]);\n"
    "    if (threadIdx.x == 0) out[blockIdx.x] = total + variant;\n"
    "}\n";

const struct kernel kernel_cub = {"cub.cu", CUB_INCLUDES, cub_code, 1};
const struct kernel kernel_cub_typedef = {"cub.cu", "typedef float real;\n" CUB_INCLUDES, cub_code,
                                          1};
const struct kernel kernel_cub_warning = {
    "cub.cu", "#include \"" WARNING_HEADER "\"\n" CUB_INCLUDES, cub_code, 1};

/* Not thrust/complex.h: it wants the host's <cmath>, which NVRTC alone does not have. */
const struct kernel kernel_thrust = {
    .name = "thrust.cu",
    .includes = "#include <thrust/iterator/zip_iterator.h>\n"
                "#include <thrust/tuple.h>\n",
    .code = "__global__ void multiply(float *x, float *y) {\n"
            "    auto pair = thrust::make_zip_iterator(thrust::make_tuple(x, y))[threadIdx.x];\n"
            "    x[threadIdx.x] = thrust::get<0>(pair) * thrust::get<1>(pair) + variant;\n"
            "}\n",
    .repeats = 1,
};

const struct kernel kernel_groups = {
    .name = "groups.cu",
    .includes = "#include <cooperative_groups.h>\n"
                "#include <cooperative_groups/reduce.h>\n",
    .code = "namespace cg = cooperative_groups;\n"
            "__global__ void sum(int *x) {\n"
            "    auto warp = cg::tiled_partition<32>(cg::this_thread_block());\n"
            "    x[threadIdx.x] = cg::reduce(warp, x[threadIdx.x], cg::plus<int>()) + variant;\n"
            "}\n",
    .repeats = 1,
};

const struct kernel kernel_curand = {
    .name = "curand.cu",
    .includes = "#include <curand_kernel.h>\n",
    .code = "__global__ void noise(float *x) {\n"
            "    curandStatePhilox4_32_10_t state;\n"
            "    curand_init(variant, threadIdx.x, 0, &state);\n"
            "    x[threadIdx.x] = curand_normal(&state);\n"
            "}\n",
    .repeats = 1,
};

const struct kernel kernel_bulky = {
    .name = "bulky.cu",
    .includes = "",
    .code = "__device__ unsigned long long table[32768] = {variant};\n"
            "__global__ void look_up(unsigned long long *x) { *x = table[*x]; }\n",
    .repeats = 1,
};

char *kernel_source(const struct kernel *kernel, const char *first_line, const char *variant)
{
    return format_text("%s%sconstexpr int variant = %s;\n%s", first_line, kernel->includes, variant,
                       kernel->code);
}

/* The caller frees `log`. */
struct nvrtc_outcome {
    bool compiled;
    char *log;
};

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

/* Loads the library, or does nothing if one is loaded. */
static void nvrtc_load(const char *library)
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

/* Compiles a source and fetches its cubin, as a user would. */
static struct nvrtc_outcome nvrtc_compile(const char *name, const char *source,
                                          const char *const *options, int option_count)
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

/* One build of a job, spelled out. */
struct build {
    char *source;
    const char *options[8];
    int option_count;
    char macro[32], folders[2][PATH_MAX];
};

static void add_option(struct build *build, const char *option)
{
    build->options[build->option_count++] = option;
}

static char *source_of(const struct job *job, unsigned serial)
{
    char first_line[32] = "", variant[16] = "TILE";
    if (job->novelty == NEW_DEFINE)
        snprintf(first_line, sizeof first_line, "#define TILE %u\n", serial);
    else if (job->novelty != NEW_OPTION)
        snprintf(variant, sizeof variant, "%u", job->novelty == NOTHING_NEW ? 1 : serial);
    if (job->novelty == NEW_OPENING)
        snprintf(first_line, sizeof first_line, "struct Own%u;\n", serial);
    return kernel_source(job->kernel, first_line, variant);
}

static void build_init(struct build *build, const struct job *job, const char *headers)
{
    static atomic_uint last_serial = 1;
    unsigned serial = ++last_serial;
    build->source = source_of(job, serial);
    build->option_count = 0;
    if (job->novelty == NEW_OPTION) {
        snprintf(build->macro, sizeof build->macro, "-DTILE=%u", serial);
        add_option(build, build->macro);
    }
    for (size_t i = 0; headers && i < COUNT(build->folders); i++) {
        snprintf(build->folders[i], PATH_MAX, "-I%s%s", headers, i ? "/cccl" : "");
        add_option(build, build->folders[i]);
    }
}

/* The caller frees the request. */
static cupj_request *job_request(const struct job *job)
{
    struct build build;
    build_init(&build, job, job->headers);
    cupj_request *request = cupj_request_new();
    cupj_add_arch(request, ARCH);
    cupj_add_source(request, job->kernel->name, build.source);
    for (int i = 0; i < build.option_count; i++)
        cupj_add_option(request, build.options[i]);
    free(build.source);
    return request;
}

void job_miss(void *job)
{
    cupj_request *request = job_request(job);
    daemon_expect(((struct job *)job)->daemon->client, request, "miss", NULL);
    cupj_request_free(request);
}

static struct nvrtc_outcome compile(const struct job *job)
{
    struct build build;
    build_init(&build, job, job->headers ? job->headers : job->daemon->headers);
    add_option(&build, "-arch=" ARCH);
    if (job->aid != AID_CACHE && nvrtc_is_at_least(12, 9))
        add_option(&build, "--no-cache");
    if (job->aid == AID_PCH)
        add_option(&build, "-pch");
    struct nvrtc_outcome outcome =
        nvrtc_compile(job->kernel->name, build.source, build.options, build.option_count);
    free(build.source);
    return outcome;
}

static bool went_as_meant(const struct job *job, struct nvrtc_outcome outcome)
{
    return outcome.compiled &&
           (job->aid != AID_PCH || strstr(outcome.log, "using precompiled header"));
}

void job_compile(void *job)
{
    struct nvrtc_outcome outcome = compile(job);
    if (!went_as_meant(job, outcome))
        fail("NVRTC failed in this process:\n%s", outcome.log);
    free(outcome.log);
}

bool job_compiles(const struct job *job)
{
    struct nvrtc_outcome outcome = compile(job);
    bool success = went_as_meant(job, outcome);
    free(outcome.log);
    return success;
}

void job_warm_up(const struct daemon *daemon)
{
    struct job job = {.daemon = daemon, .kernel = &kernel_small};
    nvrtc_load(json_text(daemon->toolkit, "library"));
    job_compile(&job);
    job_miss(&job);
}

struct hit hit_prepare(const struct job *job)
{
    struct hit hit = {job->daemon->client, job_request(job)};
    daemon_expect(hit.client, hit.request, "miss", NULL);
    hit_fetch(&hit);
    return hit;
}

void hit_fetch(void *hit)
{
    const struct hit *self = hit;
    daemon_expect(self->client, self->request, "memory", NULL);
}

#define FOLDER "nvidia-cache"

struct answer {
    const char *problem; /* a literal, which a forked child has at the same address */
    double seconds;
};

static int channel = -1;

static const char *fill_cache(struct job *job)
{
    char *folder = scratch_path(FOLDER);
    setenv("CUDA_CACHE_PATH", folder, true);
    unsetenv("CUDA_CACHE_DISABLE");
    free(folder);

    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*init)(unsigned flags) = driver ? dlsym(driver, "cuInit") : NULL;
    if (!init || init(0) != 0)
        return "NVIDIA's cache needs a driver and a GPU";
    nvrtc_load(json_text(job->daemon->toolkit, "library"));
    job_compile(job);

    glob_t entries = {0};
    bool stored = glob(FOLDER "/*/*", 0, NULL, &entries) == 0;
    globfree(&entries);
    return stored ? NULL : "this NVRTC stored nothing in NVIDIA's cache";
}

static _Noreturn void serve(int fd, const struct daemon *daemon)
{
    struct job job = {daemon, &kernel_small, .novelty = NOTHING_NEW, .aid = AID_CACHE};
    struct answer answer = {0};
    char ask;
    for (bool first = true; read_fully(fd, &ask, 1); first = false) {
        if (first)
            answer.problem = fill_cache(&job);
        if (!answer.problem)
            answer.seconds = time_median(job_compile, &job, kernel_small.repeats);
        write_fully(fd, &answer, sizeof answer);
    }
    _exit(EXIT_SUCCESS);
}

void nvidia_cache_start(const struct daemon *daemon)
{
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "socketpair");
    if (process_fork() == 0) {
        close(ends[0]);
        serve(ends[1], daemon);
    }
    close(ends[1]);
    channel = ends[0];
}

const char *nvidia_cache_time_hit(double *seconds)
{
    struct answer answer = {0};
    write_fully(channel, "?", 1);
    if (!read_fully(channel, &answer, sizeof answer))
        fail("the process with NVIDIA's cache has gone");
    *seconds = answer.seconds;
    return answer.problem;
}
