/* --metrics: as much of HTTP as a scraper needs. */
#pragma once

#include "daemon/server/stats.h"

struct metrics {
    const struct service *service;
    const struct counters *counters;
    int fd;
    struct watch *accepting; /* NULL unless it listens */
    struct timer *pause;     /* in accepting, while the daemon has no descriptor left */
    struct link scrapes;     /* the oldest first */
    size_t scrape_count;
};

/* Does nothing without the flag. */
bool metrics_open(struct metrics *metrics, const struct service *service,
                  const struct counters *counters, struct error *error);
/* Frees the port for a successor. */
void metrics_close(struct metrics *metrics);
