/* Counts finished builds and programs, and logs the misses and failures among them. */
#pragma once

#include "daemon/planner/build.h"

enum {
    LATENCY_BUCKETS = 12
};

/* The upper bounds; one more bucket holds the rest. */
extern const uint64_t latency_bounds_us[LATENCY_BUCKETS];

struct histogram {
    uint64_t buckets[LATENCY_BUCKETS + 1];
    uint64_t count, sum_us;
};

struct counters {
    uint64_t started_at;
    uint64_t requests;
    uint64_t by_code[CODE_COUNT];
    struct histogram by_tier[TIER_COUNT];
    struct {
        uint64_t by_tier[TIER_COUNT];
        uint64_t not_kept; /* of the misses */
    } programs[PROGRAM_COUNT];
};

void counters_add_build(struct counters *counters, const struct build *build, uint64_t latency_us);
void counters_add_program(struct counters *counters, const struct step *step,
                          enum program_kind program, const char *name, uint64_t latency_us);
/* A build request that was refused before it began. */
void counters_add_refusal(struct counters *counters, const struct caller *caller,
                          const struct error *error);
