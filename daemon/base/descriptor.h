/* Descriptors, and the files behind them. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "util/descriptors.h"

/* Closes `*fd` unless it is -1, and sets it to that. */
void descriptor_close(int *fd);
/* For one that a client has passed, whose close() may wait for that client's own file system. */
void descriptor_discard(int fd);
/* False while too many of those wait. Take no more from clients then. */
bool descriptor_can_discard(void);

/* Tells a file that the daemon holds from another that has taken its name. Zero is no file. An
 * inode's number is not used again while the file is open. */
struct file_id {
    dev_t device;
    ino_t inode;
};

static inline struct file_id file_id_at(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? (struct file_id){status.st_dev, status.st_ino}
                                    : (struct file_id){0};
}

static inline struct file_id file_id_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? (struct file_id){status.st_dev, status.st_ino}
                                   : (struct file_id){0};
}

static inline bool file_is_at(struct file_id file, const char *path)
{
    struct file_id found = file_id_at(path);
    return found.inode && found.inode == file.inode && found.device == file.device;
}
