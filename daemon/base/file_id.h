/* Tells a file that the daemon holds from another that has taken its name. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* Zero is no file. An inode's number is not used again while the file is open. */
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
