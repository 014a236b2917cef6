#include "client/lib/bring.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/base/filesystem.h"
#include "client/lib/request.h"
#include "client/lib/result.h"

#define BUILTINS "libnvrtc-builtins.so."

struct file {
    const char *field;
    const char *path;
    int fd;
    struct stat status;
};

/* Beside the library. Where several releases lie together, each library's name has its version:
 * then libnvrtc.so.12.4.127 goes with libnvrtc-builtins.so.12.4. Of several that fit, the older
 * ones are what an upgrade has left. */
static bool find_builtins(const char *library, char path[PATH_MAX], struct error *error)
{
    const char *name = basename(library), *suffix = strstr(name, ".so.");
    const char *version = suffix ? suffix + strlen(".so.") : "";
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(name - library), library);
    if (strstr(name, ".alt."))
        return error_set(error, CODE_UNAVAILABLE, "cupj does not serve NVRTC's .alt variant");
    char newest[NAME_MAX + 1] = "";
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *own = entry->d_name + strlen(BUILTINS);
        if (text_starts_with(entry->d_name, BUILTINS) &&
            (text_starts_with(version, own) || text_starts_with(own, version)) &&
            strverscmp(entry->d_name, newest) > 0)
            snprintf(newest, sizeof newest, "%s", entry->d_name);
    }
    if (listing)
        closedir(listing);
    snprintf(path, PATH_MAX, "%.*s%s", (int)(name - library), library, newest);
    return newest[0] ||
           error_set(error, CODE_UNAVAILABLE, "there is no " BUILTINS "* beside %s", library);
}

static bool cannot_read(const struct file *file, struct error *error)
{
    return error_set(error, CODE_UNAVAILABLE, "cannot read %s: %m", file->path);
}

/* On a network file system, only an open() is sure to show another node's change. */
static bool open_file(struct file *file, struct error *error)
{
    file->fd = open(file->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return (file->fd >= 0 && fstat(file->fd, &file->status) == 0) || cannot_read(file, error);
}

static void add_stamp(struct buffer *stamp, const struct stat *status)
{
    buffer_printf(stamp, " %lu:%lu:%ld:%ld.%ld:%ld.%ld", status->st_dev, status->st_ino,
                  status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
                  status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
}

/* After this, any change to the file changes its stamp. */
static void let_it_age(const struct file *file)
{
    struct timespec now, changed = file->status.st_ctim;
    clock_gettime(CLOCK_REALTIME, &now);
    double age_ms =
        1e3 * difftime(now.tv_sec, changed.tv_sec) + 1e-6 * (double)(now.tv_nsec - changed.tv_nsec);
    bool remote = filesystem_is_remote(AT_FDCWD, file->path);
    double youth_ms = 1e-6 * (double)file_youth_ns(&file->status, remote);
    if (age_ms < youth_ms)
        clock_sleep((int)(youth_ms - (age_ms > 0 ? age_ms : 0)) + 1);
}

static bool add_content(cupj_request *request, const struct file *file, struct error *error)
{
    let_it_age(file);
    struct stat after;
    if (!request_add_contents(request, file->field, file->fd, LIMIT_USER_TOOLKIT_BYTES) ||
        fstat(file->fd, &after) != 0)
        return cannot_read(file, error);
    return memcmp(&after.st_ctim, &file->status.st_ctim, sizeof after.st_ctim) == 0 ||
           error_set(error, CODE_UNAVAILABLE, "%s changed while it was read", file->path);
}

/* Two container images can repeat all that stat() says, so the stamp has the build id too. */
static void describe(cupj_request *request, const char *build_id, const struct file files[2])
{
    struct buffer stamp = {0};
    buffer_add_text(&stamp, build_id);
    add_stamp(&stamp, &files[0].status);
    add_stamp(&stamp, &files[1].status);
    char size[32];
    snprintf(size, sizeof size, "%ld", files[0].status.st_size + files[1].status.st_size);

    request_add(request, ITEM_OP, "", bytes_of("bring"));
    request_add(request, ITEM_BLOB, "stamp", buffer_bytes(&stamp));
    request_add(request, ITEM_BLOB, "path", bytes_of(files[0].path));
    request_add(request, ITEM_NUMBER, "size", bytes_of(size));
    request->items.failed |= stamp.failed;
    buffer_free(&stamp);
}

static cupj_result *offer(cupj_client *client, const char *build_id, const struct file files[2],
                          int timeout_ms)
{
    cupj_request request = {0};
    cupj_result *result;
    describe(&request, build_id, files);
    cupj_build(client, &request, timeout_ms, &result);
    if (cJSON_IsTrue(json_member(result_reply(result), "send"))) {
        cupj_result_free(result);
        if (add_content(&request, &files[0], &request.error))
            add_content(&request, &files[1], &request.error);
        cupj_build(client, &request, timeout_ms, &result);
    }
    buffer_free(&request.items);
    return result;
}

cupj_result *bring(cupj_client *client, const char *build_id, const char *library, int timeout_ms)
{
    char builtins[PATH_MAX];
    struct file files[] = {{.field = "library", .path = library, .fd = -1},
                           {.field = "builtins", .path = builtins, .fd = -1}};
    struct error error;
    bool opened = open_file(&files[0], &error) && find_builtins(library, builtins, &error) &&
                  open_file(&files[1], &error);
    cupj_result *result =
        opened ? offer(client, build_id, files, timeout_ms) : result_from_error(&error);
    for (size_t i = 0; i < COUNT(files); i++)
        if (files[i].fd >= 0)
            close(files[i].fd);
    return result;
}
