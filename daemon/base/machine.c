#include "daemon/base/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A limit is one number, or a quota and its period. 0 for "max", -1 or no file. */
static size_t read_limit(const char *path)
{
    char text[64] = "", *rest;
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    long long limit = fgets(text, sizeof text, file) ? strtoll(text, &rest, 10) : 0;
    long long period = limit > 0 ? strtoll(rest, NULL, 10) : 0;
    fclose(file);
    return limit <= 0 ? 0 : (size_t)(period > 0 ? (limit + period - 1) / period : limit);
}

/* Lowers `most` to the limit in `name` of our cgroup or of any above it, as Slurm sets its limits a
 * few levels up. `controller` is "" for cgroup v2. libuv 1.44 looks at the root cgroup only. */
static size_t within_cgroup(size_t most, const char *controller, const char *name)
{
    char line[PATH_MAX], path[2 * PATH_MAX], marker[32];
    snprintf(marker, sizeof marker, ":%s:/", controller);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups)) {
        char *group = strstr(line, marker);
        if (!group)
            continue;
        group += strlen(marker) - 1;
        for (char *end = strchrnul(group, '\n'); end; end = strrchr(group, '/')) {
            *end = '\0';
            snprintf(path, sizeof path, "/sys/fs/cgroup/%s%s/%s", controller, group, name);
            size_t limit = read_limit(path);
            most = limit && limit < most ? limit : most;
        }
    }
    if (groups)
        fclose(groups);
    return most;
}

size_t machine_cores(void)
{
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    return within_cgroup((size_t)cores, "", "cpu.max");
}

size_t machine_memory(void)
{
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize();
    return within_cgroup(within_cgroup(memory, "", "memory.max"), "memory",
                         "memory.limit_in_bytes");
}
