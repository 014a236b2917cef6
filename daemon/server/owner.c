#include "daemon/server/owner.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* NSpid lists a process's pid in each namespace from that of /proc down to its own. Unlike the link
 * ns/pid, anyone may read it. 0 if it cannot be read. */
static size_t namespace_depth(pid_t pid)
{
    char line[256];
    size_t depth = 0;
    snprintf(line, sizeof line, "/proc/%d/status", pid);
    FILE *status = fopen(line, "re");
    while (status && fgets(line, sizeof line, status))
        for (const char *at = line; text_starts_with(line, "NSpid:") && (at = strchr(at, '\t'));
             at++)
            depth++;
    if (status)
        fclose(status);
    return depth;
}

static bool shares_pid_namespace(pid_t pid)
{
    return pid > 0 && namespace_depth(pid) == namespace_depth(getpid());
}

/* In a container, uid 0 or the owner's may be anyone's. */
bool is_owner(const struct caller *caller)
{
    return (caller->uid == geteuid() || caller->uid == 0) && shares_pid_namespace(caller->pid);
}
