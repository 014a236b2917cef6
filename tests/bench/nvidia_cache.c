#include "tests/bench/nvidia_cache.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/bench/job.h"
#include "tests/bench/nvrtc.h"
#include "tests/bench/system.h"
#include "tests/bench/timing.h"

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
