#include "proto/descriptors.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

/* glibc 2.28 and Linux 4.18 have no close_range(). */
void descriptors_close_above(int last_kept)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > last_kept && fd != dirfd(folder))
            close(fd);
    }
    closedir(folder);
}
