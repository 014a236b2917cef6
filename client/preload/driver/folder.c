#include "client/preload/driver/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/base/libc.h"
#include "client/preload/common/libcupj.h"
#include "client/preload/common/loader.h"
#include "client/preload/common/report.h"
#include "client/preload/driver/compiles.h"
#include "client/preload/driver/entries.h"
#include "client/preload/tools/table.h"

/* Nobody can make it. */
#define FOLDER_WITHOUT_HOME "/proc/cupj/ComputeCache"

/* The hooks take no lock, since fopen() may be called from anywhere. So this never changes once it
 * is known, unless the driver asks for the folder after some other code has. */
struct cache {
    const struct link_map *driver; /* or NULL */
    char folder[PATH_MAX];
};

static const struct cache *_Atomic known;

static bool is_driver(const struct link_map *object)
{
    return text_starts_with(object_name(object), "libcuda.so");
}

/* With an empty $CUDA_CACHE_PATH the driver has no cache, and that is the user's choice. */
static char *learn_folder(char *value, const void *caller)
{
    /* In a look-up the driver may hold a lock, for which a library's constructor waits. So the
     * loader is called now. */
    if (!libc_is_ours() || report_is_skipped(ENTRY_KIND) || (value && !*value) || !libcupj())
        return value;
    const struct link_map *object = object_at(caller);
    const char *home = secure_getenv("HOME");
    if (!value && is_driver(object) && (!home || access(home, F_OK) != 0))
        value = FOLDER_WITHOUT_HOME;
    bool is_news = !known || (is_driver(object) && object != known->driver);
    struct cache *cache = is_news && (value || home) ? malloc(sizeof *cache) : NULL;
    if (cache) {
        cache->driver = is_driver(object) ? object : NULL;
        snprintf(cache->folder, PATH_MAX, value ? "%s" : "%s/.nv/ComputeCache",
                 value ? value : home);
        known = cache;
    }
    return value;
}

char *folder_variable(char *value, const void *caller)
{
    int cause = errno;
    value = learn_folder(value, caller);
    errno = cause;
    return value;
}

/* What follows the folder in `path`; or NULL. */
static const char *name_in_folder(const char *path)
{
    const char *folder = known->folder;
    const char *rest = text_starts_with(path, folder) ? path + strlen(folder) : NULL;
    return rest && (rest[0] == '/' || rest[-1] == '/') ? rest + strspn(rest, "/") : NULL;
}

/* The driver's code lies between its start and its dynamic section. */
bool folder_is_made_up(const char *path, const void *caller)
{
    const struct link_map *driver = known && path ? known->driver : NULL;
    return driver && (uintptr_t)caller > driver->l_addr && caller < (const void *)driver->l_ld &&
           (text_starts_with(known->folder, path) || name_in_folder(path));
}

static bool is_entry(const char *name)
{
    return strlen(name) == ENTRY_NAME_LENGTH && name[1] == '/' && name[3] == '/' &&
           strspn(name, "0123456789abcdef/") == ENTRY_NAME_LENGTH;
}

/* Ranks often share the folder. One that waited with its read lock would keep the rank that
 * compiles from storing. Closing any descriptor of a file drops the process's locks on it. */
static void unlock_index(const char *path, const char *name)
{
    char *index;
    if (asprintf(&index, "%.*sindex", (int)(name - path), path) < 0)
        return;
    int fd = open(index, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        close(fd);
    free(index);
}

/* NULL if `file` will do. */
static FILE *stand_in(const char *path, const char *mode, FILE *file, const void *caller)
{
    const char *name = name_in_folder(path);
    if (name && !file && strcmp(name, "index") == 0 && strcmp(mode, "wb+") == 0)
        return fdopen(memfd_create("index", MFD_CLOEXEC), mode);
    if (!name || !is_entry(name))
        return NULL;
    if (strcmp(mode, "wb") == 0)
        return entries_write(path, caller, file);
    if (file || strcmp(mode, "rb") != 0)
        return NULL;
    unlock_index(path, name);
    return entries_read(name, caller);
}

FILE *folder_opened(const char *path, const char *mode, FILE *file, const void *caller)
{
    if (!known || !path || (file && mode[0] != 'w'))
        return file;
    int cause = errno;
    FILE *ours = stand_in(path, mode, file, caller);
    errno = cause;
    return ours ? ours : file;
}

/* Compiles that use no cache. */

/* NVRTC, JAX and the tools are counted under other kinds. The driver reads the variables when it
 * only loads code, and its compilers also run for an entry that it has refused. */
static bool is_served_otherwise(const struct link_map *object)
{
    enum habit unused;
    return object_has_nvrtcs_name(object) || is_driver(object) ||
           (known && text_starts_with(object_name(object), "libnv")) ||
           text_starts_with(object_name(object), "xla_cuda_plugin") ||
           program_is_known(program_invocation_short_name, &unused);
}

void folder_see_compiler(const void *caller)
{
    static atomic_bool reported;
    if (reported || !report_is_wanted() || report_is_skipped(ENTRY_KIND) || compiles_are_running())
        return;
    const struct link_map *object = object_at(caller);
    if (is_served_otherwise(object) || atomic_exchange(&reported, true))
        return;
    char why[WHY_SIZE];
    const char *name = *object_name(object) ? object_name(object) : program_invocation_short_name;
    snprintf(why, sizeof why, "%s compiles without NVIDIA's cache, once or more", name);
    struct use use = {ENTRY_KIND, .not_kept = why};
    report_tool(use, NULL);
    tally_count(&use);
}
