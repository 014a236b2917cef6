#include "client/lib/answer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/base/tally.h"
#include "client/lib/archive.h"
#include "client/lib/connection.h"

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
struct folders {
    int current, common; /* the second may be -1 */
    struct bytes common_path;
};

static struct folders open_folders(const struct stamper *stamper, const char *cwd,
                                   struct bytes paths)
{
    struct folders folders = {open_folder(stamper, cwd), -1, common_folder(paths)};
    struct bytes common = folders.common_path;
    char name[PATH_MAX];
    if (common.size &&
        snprintf(name, sizeof name, "%.*s", (int)common.size, common.data) < PATH_MAX)
        folders.common = openat(folders.current, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return folders;
}

static struct stamp look_at_file(void *context, struct stamper *stamper, const char *path)
{
    const struct folders *folders = context;
    size_t size = folders->common_path.size;
    bool below = folders->common >= 0 && strncmp(path, folders->common_path.data, size) == 0 &&
                 path[size] && path[size] != '/';
    stamper->folder = below ? folders->common : folders->current;
    return stamper_take(stamper, below ? path + size : path);
}

static struct buffer encode(uint64_t number, const struct buffer *stamps,
                            const struct buffer *contents)
{
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_text(&writer, "op", "answer");
    writer_number(&writer, "ask", number);
    writer_blob(&writer, "stamps", buffer_bytes(stamps));
    if (contents)
        writer_blob(&writer, "contents", buffer_bytes(contents));
    struct buffer message = writer_finish(&writer);
    message.failed |= stamps->failed || (contents && contents->failed);
    return message;
}

bool answer_make(const struct message *ask, const struct prober *prober, const char *cwd,
                 struct buffer *answer, struct error *error)
{
    uint64_t number, needed = UINT64_MAX; /* the paths after so many are only guesses */
    struct bytes paths;
    json_whole(json_member(ask->json, "needed"), &needed);
    if (!json_whole(json_member(ask->json, "ask"), &number) ||
        !message_raw_blob(ask, json_member(ask->json, "paths"), &paths) ||
        (paths.size && paths.data[paths.size - 1] != '\0'))
        return error_nonsense(error, "a malformed ask");

    struct buffer stamps = {0}, contents = {0};
    error->code = CODE_OK;
    struct stamper stamper = stamper_new(error);
    stamper.contents = strcmp(json_text(ask->json, "want"), "contents") == 0 ? &contents : NULL;
    stamper.tells_folders = cJSON_IsTrue(json_member(ask->json, "folders"));
    struct folders folders =
        prober ? (struct folders){-1, .common = -1} : open_folders(&stamper, cwd, paths);
    struct prober files = {look_at_file, &folders};
    prober = prober ? prober : &files;
    for (size_t i = 0; paths.size && error->code == CODE_OK; i++) {
        stamper.is_guess = i >= needed;
        struct stamp stamp = prober->look(prober->context, &stamper, bytes_take_string(&paths));
        buffer_add(&stamps, &stamp, sizeof stamp);
    }
    if (folders.common >= 0)
        close(folders.common);
    if (folders.current >= 0)
        close(folders.current);
    if (error->code == CODE_OK)
        *answer = encode(number, &stamps, stamper.contents);
    buffer_free(&stamps);
    buffer_free(&contents);
    return error->code == CODE_OK;
}

bool answer_from_seed(const struct message *ask, struct buffer *answer, struct error *error)
{
    uint64_t number;
    struct bytes name;
    if (!json_whole(json_member(ask->json, "ask"), &number) ||
        !message_raw_blob(ask, json_member(ask->json, "name"), &name) ||
        name.size != RESULT_NAME_BYTES)
        return error_nonsense(error, "a malformed ask");
    struct buffer results = {0};
    struct error flaw;
    const char *seed = variable_value(SEED_VARIABLE);
    if (seed && !archive_find(seed, name, &results, &flaw))
        tally_count(&(struct use){SEED_FLAWS, .not_kept = flaw.message});
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_text(&writer, "op", "answer");
    writer_number(&writer, "ask", number);
    writer_blob(&writer, "results", results.failed ? bytes_of("") : buffer_bytes(&results));
    *answer = writer_finish(&writer);
    buffer_free(&results);
    return true;
}
