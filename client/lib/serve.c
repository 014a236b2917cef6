#include "client/lib/serve.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/base/filesystem.h"
#include "client/base/stamper.h"
#include "client/lib/ask.h"

/* With fewer bytes of paths than this, opening their common folder does not pay. */
#define MANY_PATHS_BYTES 2048

/* The current folder is not opened by name: its parents may be closed to us. If it is gone, -1
 * makes every relative path absent. */
static int open_folder(const struct stamper *stamper, const char *cwd)
{
    char current[PATH_MAX];
    if (!cwd || (folder_current(current) && strcmp(current, cwd) == 0))
        return AT_FDCWD;
    int folder = open(cwd, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        stamper_failure(stamper, cwd, errno);
    return folder;
}

static const char *path_around(struct bytes paths, size_t offset)
{
    const char *nul = memrchr(paths.data, '\0', offset);
    return nul ? nul + 1 : paths.data;
}

/* A folder, with its slash, that most of the paths are likely to start with; perhaps empty. */
static struct bytes common_folder(struct bytes paths)
{
    enum {
        SAMPLES = 6
    };
    struct bytes common =
        bytes_of(paths.size < MANY_PATHS_BYTES ? "" : path_around(paths, paths.size / 2));
    for (size_t i = 1; i < SAMPLES && common.size; i++) {
        const char *other = path_around(paths, paths.size / SAMPLES * i);
        while (common.size && (common.data[common.size - 1] != '/' ||
                               strncmp(common.data, other, common.size) != 0))
            common.size--;
    }
    return common;
}

/* Most of a stat() is the walk to the file, and headers lie deep. So their common folder is walked
 * once. */
static void serve_paths(const struct ask *ask, const char *cwd, struct answer *answer,
                        struct error *error)
{
    struct stamper stamper = stamper_new(error);
    stamper.contents = ask->wants_contents ? &answer->contents : NULL;
    stamper.tells_folders = ask->wants_folders;
    struct bytes paths = ask->paths;
    struct bytes common = common_folder(paths);
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%.*s", (int)common.size, common.data);
    int current = open_folder(&stamper, cwd);
    int shortcut = common.size && common.size < sizeof name
                       ? openat(current, name, O_PATH | O_DIRECTORY | O_CLOEXEC)
                       : -1;

    for (; paths.size; paths = bytes_after(paths, strlen(paths.data) + 1)) {
        bool below = shortcut >= 0 && strncmp(paths.data, name, common.size) == 0 &&
                     paths.data[common.size] && paths.data[common.size] != '/';
        stamper.is_guess = answer->stamps.size / sizeof(struct stamp) >= ask->needed;
        stamper.folder = below ? shortcut : current;
        struct stamp stamp = stamper_take(&stamper, paths.data + (below ? common.size : 0));
        buffer_add(&answer->stamps, &stamp, sizeof stamp);
    }
    if (shortcut >= 0)
        close(shortcut);
    if (current >= 0)
        close(current);
}

bool serve_ask(const struct message *message, const char *cwd, struct buffer *encoded,
               struct error *error)
{
    struct ask ask;
    if (!ask_decode(message, &ask, error))
        return false;
    struct answer answer = {0};
    struct error failure;
    failure.code = CODE_OK;
    serve_paths(&ask, cwd, &answer, &failure);
    if (failure.code == CODE_OK)
        *encoded = answer_encode(&answer, &ask);
    else
        *error = failure;
    answer_free(&answer);
    return failure.code == CODE_OK;
}
