#include "util/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/buffer.h"

/* The names of a controller's files. Cgroup v2 has one folder for all, whose name is "". */
static const struct controller {
    const char *name, *limit, *usage, *cached[2];
} cpu = {.name = "", .limit = "cpu.max"},
  memories[] = {
      {"", "memory.max", "memory.current", {"active_file ", "inactive_file "}},
      {"memory",
       "memory.limit_in_bytes",
       "memory.usage_in_bytes",
       {"total_active_file ", "total_inactive_file "}},
};

/* What the line that starts with `label` has: one number, or a quota and its period. 0 for "max",
 * -1, or no such line. */
static size_t read_number(const char *folder, const char *name, const char *label)
{
    char line[2 * PATH_MAX], *rest;
    snprintf(line, sizeof line, "%s/%s", folder, name);
    FILE *file = fopen(line, "re");
    if (!file)
        return 0;
    bool is_found = false;
    while (!is_found && fgets(line, sizeof line, file))
        is_found = text_starts_with(line, label);
    fclose(file);
    long long number = is_found ? strtoll(line + strlen(label), &rest, 10) : 0;
    long long period = number > 0 ? strtoll(rest, NULL, 10) : 0;
    return number <= 0 ? 0 : (size_t)(period > 0 ? (number + period - 1) / period : number);
}

static size_t less(size_t number, size_t taken)
{
    return number > taken ? number - taken : 0;
}

/* The cached files cost the kernel more to count than the rest. */
static size_t left_of(size_t limit, const struct controller *memory, const char *folder,
                      size_t most)
{
    size_t used = read_number(folder, memory->usage, "");
    for (size_t i = 0; i < COUNT(memory->cached) && less(limit, used) < most; i++)
        used = less(used, read_number(folder, "memory.stat", memory->cached[i]));
    return less(limit, used);
}

/* Lowers `most` to each limit, or with `less_usage` to what is left of it. */
static size_t within_cgroups(size_t most, const struct controller *controller, bool less_usage)
{
    char line[PATH_MAX], folder[PATH_MAX + 32], marker[32];
    snprintf(marker, sizeof marker, ":%s:/", controller->name);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups)) {
        char *group = strstr(line, marker);
        if (!group)
            continue;
        group += strlen(marker) - 1;
        for (char *end = strchrnul(group, '\n'); end; end = strrchr(group, '/')) {
            *end = '\0';
            snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s%s", controller->name, group);
            size_t limit = read_number(folder, controller->limit, "");
            if (!limit)
                continue;
            limit = less_usage ? left_of(limit, controller, folder, most) : limit;
            most = limit < most ? limit : most;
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
    return within_cgroups((size_t)cores, &cpu, false);
}

static size_t within_memories(size_t most, bool less_usage)
{
    for (size_t i = 0; i < COUNT(memories); i++)
        most = within_cgroups(most, &memories[i], less_usage);
    return most;
}

size_t machine_memory(void)
{
    return within_memories((size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize(), false);
}

size_t machine_free_memory(void)
{
    return within_memories(read_number("/proc", "meminfo", "MemAvailable:") * KIB, true);
}
