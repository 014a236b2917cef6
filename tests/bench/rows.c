#include "tests/bench/rows.h"

#define NO_PCH "--pch-size=0"
#define IN_PROCESS "NVRTC in the process"

const struct row rows[] = {
    /* clang-format off */
    {"miss-small", "Miss, small kernel", IN_PROCESS,
     {.cost = 1.1}, UNIT_SECONDS, measure_miss, &kernel_small, NO_PCH},
    {"miss-fp16", "Miss, fp16", IN_PROCESS,
     {.cost = 1.1}, UNIT_SECONDS, measure_miss, &kernel_fp16, NO_PCH},
    {"miss-cub", "Miss, CUB", IN_PROCESS,
     {.cost = 1.1}, UNIT_SECONDS, measure_miss, &kernel_cub, NO_PCH},
    {"threads-fp16", "Misses from all threads, fp16", IN_PROCESS,
     {.speed = 7}, UNIT_PER_SECOND, measure_threads, &kernel_fp16, NO_PCH},
    {"threads-cub", "Misses from all threads, CUB", IN_PROCESS,
     {.speed = 7}, UNIT_PER_SECOND, measure_threads, &kernel_cub, NO_PCH},

    {"hit-echo", "Hit, small kernel", "a bare socket echo",
     {.cost = 3}, UNIT_SECONDS, measure_hit_echo, &kernel_small, NULL},
    {"hit-nvrtc", "Hit, small kernel", IN_PROCESS,
     {.speed = 0}, UNIT_SECONDS, measure_hit_nvrtc, &kernel_small, NULL},
    {"hit-nvidia", "Hit, small kernel", "a hit in NVIDIA's cache",
     {.speed = 100}, UNIT_SECONDS, measure_hit_nvidia, &kernel_small, NULL},
    {"hit-rate", "Hits from a client on each thread", "a libuv echo server",
     {.speed = 0.5, .least = 100e3}, UNIT_PER_SECOND, measure_hit_rate, &kernel_small, NULL},
    {"hit-tail", "Hit, p99, while every worker compiles", "the same when idle",
     {.most = 1e-3}, UNIT_SECONDS, measure_hit_tail, &kernel_small, NULL},

    {"own-stat", "Hit, CUB in the client's folder", "a bare stat of its paths",
     {.cost = 1.5}, UNIT_SECONDS, measure_own_stat, &kernel_cub, NULL},
    {"own-nvrtc", "Hit, CUB in the client's folder", IN_PROCESS,
     {.speed = 300}, UNIT_SECONDS, measure_own_nvrtc, &kernel_cub, NULL},
    {"own-miss", "First miss, CUB in the client's folder", IN_PROCESS,
     {.cost = 1.1}, UNIT_SECONDS, measure_own_miss, &kernel_cub, NULL},

    {"known-fp16", "New kernel, known headers, fp16", IN_PROCESS,
     {.speed = 1.7}, UNIT_SECONDS, measure_known_headers, &kernel_fp16, NULL},
    {"known-cub", "New kernel, known headers, CUB", IN_PROCESS,
     {.speed = 5}, UNIT_SECONDS, measure_known_headers, &kernel_cub, NULL},
    {"known-thrust", "New kernel, known headers, Thrust", IN_PROCESS,
     {.speed = 0}, UNIT_SECONDS, measure_known_headers, &kernel_thrust, NULL},
    {"known-groups", "New kernel, known headers, cooperative groups", IN_PROCESS,
     {.speed = 0}, UNIT_SECONDS, measure_known_headers, &kernel_groups, NULL},
    {"known-curand", "New kernel, known headers, cuRAND", IN_PROCESS,
     {.speed = 0}, UNIT_SECONDS, measure_known_headers, &kernel_curand, NULL},
    {"known-threads", "New kernels from all threads, known headers, CUB", IN_PROCESS,
     {.speed = 30}, UNIT_PER_SECOND, measure_known_threads, &kernel_cub, NULL},

    {"sweep-option", "40 values of a -D, CUB", IN_PROCESS,
     {.speed = 4}, UNIT_SECONDS, measure_option_sweep, &kernel_cub, NULL},
    {"sweep-define", "40 values of a leading #define, CUB", IN_PROCESS,
     {.speed = 4}, UNIT_SECONDS, measure_define_sweep, &kernel_cub, NULL},
    {"sweep-typedef", "40 kernels after a shared typedef, CUB", IN_PROCESS,
     {.speed = 4}, UNIT_SECONDS, measure_code_sweep, &kernel_cub_typedef, NULL},
    {"sweep-warning", "40 kernels with a header that warns, CUB", IN_PROCESS,
     {.speed = 4}, UNIT_SECONDS, measure_code_sweep, &kernel_cub_warning, NULL},
    {"unshared", "5 kernels that share nothing, CUB", IN_PROCESS,
     {.speed = 0.9}, UNIT_SECONDS, measure_unshared, &kernel_cub, NULL},

    {"command", "cupj-client build, a hit, the whole process", "an empty program",
     {.excess = 3e-3}, UNIT_SECONDS, measure_command, &kernel_small, NULL},
    {"memory-idle", "Resident memory of the idle daemon", "its budget",
     {.cost = 1}, UNIT_BYTES, measure_idle_memory, &kernel_small, NULL},
    {"memory-full", "Its peak while the cache overflows", "that budget and the cache's",
     {.cost = 1}, UNIT_BYTES, measure_full_memory, &kernel_bulky, "--memory-size=8M"},
    /* clang-format on */
};

const size_t row_count = COUNT(rows);
