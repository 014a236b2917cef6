/* A libcuda.so.1 that uses the ComputeCache with the calls that strace shows of NVIDIA's drivers.
 * client/preload/driver/folder.h describes them.
 *
 * Its "compile" reverses the text, and takes 10 ms for each KB. A text with "error" fails, one with
 * "long" takes 8 seconds, and one that starts with '(' has the rest compiled as a part of it. At
 * its size limit it stores no more, where NVIDIA's drops old entries. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum {
    SUCCESS = 0,
    ERROR_INVALID_PTX = 218,
    MOST_BYTES = 1 << 18
};

struct header {
    char driver[32];
    uint64_t size, checksum;
};

static char folder[PATH_MAX / 2]; /* or "" if there is no cache */
static size_t limit = 1 << 30;
static _Thread_local char code[MOST_BYTES];
static _Thread_local size_t code_size;

static uint64_t checksum(const char *data, size_t size)
{
    uint64_t sum = 0;
    while (size--)
        sum = (sum + (uint8_t)*data++) * 0x9e3779b97f4a7c15;
    return sum;
}

static struct header header_for(size_t size)
{
    return (struct header){"Jan  1 2026HOST64sm_90", size, checksum(code, size)};
}

/* All that come before the last slash. */
static bool make_folders(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        bool exists = mkdir(path, 0700) == 0 || errno == EEXIST;
        *slash = '/';
        if (!exists)
            return false;
    }
    return true;
}

static FILE *lock_index(short type)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%sindex", folder);
    FILE *index = *folder ? fopen(path, "rb+") : NULL;
    if (*folder && !index)
        index = fopen(path, "wb+");
    while (index && fcntl(fileno(index), F_SETLK, &(struct flock){.l_type = type}) != 0)
        usleep(1000);
    return index;
}

static bool look_up(const char *path, const char *text, size_t size)
{
    static _Thread_local char input[MOST_BYTES];
    FILE *index = lock_index(F_RDLCK), *entry = index ? fopen(path, "rb") : NULL;
    struct header header;
    bool found = entry && fread(&header, sizeof header, 1, entry) == 1 &&
                 fread(input, size, 1, entry) == 1 && fread(code, size, 1, entry) == 1;
    if (index)
        fclose(index);
    if (entry)
        fclose(entry);
    struct header expected = header_for(size);
    return found && !memcmp(&header, &expected, sizeof header) && !memcmp(input, text, size);
}

static void store(char *path, const char *text, size_t size)
{
    FILE *index = lock_index(F_WRLCK);
    if (!index)
        return;
    struct header header = header_for(size);
    size_t total;
    if (fread(&total, sizeof total, 1, index) != 1)
        total = 0;
    total += sizeof header + 2 * size;
    FILE *entry = total <= limit && make_folders(path) ? fopen(path, "wb") : NULL;
    if (entry) {
        if (fwrite(&header, sizeof header, 1, entry) && fwrite(text, size, 1, entry))
            fwrite(code, size, 1, entry);
        fclose(entry);
        rewind(index);
        fwrite(&total, sizeof total, 1, index);
    }
    fclose(index);
}

/* It takes new memory, as a compiler does. */
static void work(size_t milliseconds)
{
    for (size_t done = 0; done < milliseconds; done += 10) {
        char *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *page = 1;
        munmap(page, 1);
        usleep(10 * 1000);
    }
}

static int compile(const char *text, size_t size) // NOLINT(misc-no-recursion)
{
    char path[PATH_MAX];
    uint64_t hash = checksum(text, size);
    snprintf(path, sizeof path, "%s%" PRIx64 "/%" PRIx64 "/%014" PRIx64, folder, hash >> 60,
             hash >> 56 & 15, hash << 8 >> 8);
    code_size = size;
    if (!getenv("CUDA_FORCE_PTX_JIT") && look_up(path, text, size))
        return SUCCESS;
    if (strstr(text, "error") || (*text == '(' && compile(text + 1, size - 1) != SUCCESS))
        return ERROR_INVALID_PTX;
    work(size / 100 + (strstr(text, "long") ? 8000 : 0));
    for (code_size = 0; code_size < size; code_size++)
        code[code_size] = text[size - 1 - code_size];
    store(path, text, size);
    return SUCCESS;
}

int cuInit(unsigned flags)
{
    const char *disabled = getenv("CUDA_CACHE_DISABLE");
    if (disabled && *disabled == '1')
        return SUCCESS;
    const char *given = getenv("CUDA_CACHE_PATH"), *home = getenv("HOME");
    if (given ? *given : !!home)
        snprintf(folder, sizeof folder, given ? "%s/" : "%s/.nv/ComputeCache/",
                 given ? given : home);
    if (*folder && !make_folders(folder))
        *folder = '\0';
    const char *most = getenv("CUDA_CACHE_MAXSIZE");
    limit = most ? strtoul(most, NULL, 10) : limit;
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    return SUCCESS;
}

int cuCtxSetCurrent(void *context)
{
    return SUCCESS;
}

int cuLinkCreate_v2(unsigned count, void *options, void *values, void **state)
{
    return SUCCESS;
}

int cuLinkAddData_v2(void *state, int type, const char *text, size_t size, const char *name,
                     unsigned count, void *options, void *values)
{
    return size <= MOST_BYTES ? compile(text, size) : ERROR_INVALID_PTX;
}

int cuLinkComplete(void *state, void **image, size_t *size)
{
    *image = code;
    *size = code_size;
    return SUCCESS;
}
