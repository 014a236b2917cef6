/* The daemon's figures. */
#pragma once

#include "daemon/build/build.h"
#include "proto/message.h"

enum {
    LATENCY_BUCKETS = 12
};

struct histogram {
    uint64_t buckets[LATENCY_BUCKETS + 1];
    uint64_t count, sum_us;
};

/* Clients name the kinds, so there is a bound. A user who has brought its share of names to the
 * table, or finds it full, is counted under OTHER_KINDS. */
enum {
    MOST_KINDS = 256,
    MOST_KINDS_OF_A_USER = 32
};

struct kind_counters {
    char name[LIMIT_KIND_BYTES + 1];
    uid_t first_user;
    uint64_t by_tier[TIER_COUNT];
    uint64_t not_kept; /* of the misses */
};

struct counters {
    uint64_t started_at;
    size_t connections; /* that are open */
    uint64_t requests;
    uint64_t by_code[CODE_COUNT];
    struct histogram by_tier[TIER_COUNT];
    struct kind_counters kinds[MOST_KINDS + 1];
    size_t kind_count;
};

void counters_init(struct counters *counters);
/* These count what has finished, and log the misses and failures. */
void counters_add_build(struct counters *counters, const struct build *build, uint64_t latency_us);
void counters_add_action(struct counters *counters, const struct step *step, const char *kind,
                         const char *name, uint64_t latency_us);
/* A build request that was refused before it began. */
void counters_add_refusal(struct counters *counters, const struct client *client,
                          const struct error *error);

/* As JSON. Names only what is the client's own, except that the daemon's owner sees all users'
 * NVRTCs. */
void stats_write(struct writer *writer, const struct service *service,
                 const struct counters *counters, const struct client *client);
/* As Prometheus text, which is the same for everyone. */
struct buffer stats_prometheus(const struct service *service, const struct counters *counters);
