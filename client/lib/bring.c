#include "client/lib/bring.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/base/stamper.h"
#include "client/lib/request.h"
#include "client/lib/result.h"

#define BUILTINS "libnvrtc-builtins.so."

/* Beside the library. Where several releases lie together, each library's name has its version:
 * then libnvrtc.so.12.4.127 goes with libnvrtc-builtins.so.12.4. Of several that fit, the older
 * ones are what an upgrade has left. */
static bool find_builtins(const char *library, char path[PATH_MAX], struct error *error)
{
    const char *name = basename(library), *suffix = strstr(name, ".so.");
    const char *version = suffix ? suffix + strlen(".so.") : "";
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(name - library), library);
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

bool nvrtc_files_find(struct nvrtc_files *files, const char *library, const char *builtins,
                      struct error *error)
{
    files->library = library;
    snprintf(files->builtins, sizeof files->builtins, "%s", builtins ? builtins : "");
    if (access(library, R_OK) != 0)
        return error_set(error, CODE_UNAVAILABLE, "cannot read %s: %m", library);
    if (strstr(basename(library), ".alt."))
        return error_set(error, CODE_UNAVAILABLE, "cupj does not serve NVRTC's .alt variant");
    return builtins || find_builtins(library, files->builtins, error);
}

/* Whether these stand for the files' contents from now on. With `sums`, it reads those. */
static bool take_stamps(struct nvrtc_files *files, struct stamp stamps[2], struct buffer *sums,
                        struct error *error)
{
    struct stamper stamper = stamper_new(error);
    stamper.sums = true;
    stamper.contents = sums;
    files->size = 0;
    for (size_t i = 0; i < 2; i++) {
        const char *path = i ? files->builtins : files->library;
        stamps[i] = stamper_take(&stamper, path);
        files->size += stamps[i].size;
        if (stamps[i].kind != STAMP_FILE && error->code == CODE_OK)
            error_set(error, CODE_UNAVAILABLE, "cannot read %s", path);
    }
    return stamps[0].trust == TRUST_TENANT && stamps[1].trust == TRUST_TENANT;
}

/* Tells the daemon the checksum if there is one, and otherwise asks for it. */
static void trade_checksum(struct nvrtc_files *files, const struct stamp stamps[2],
                           cupj_client *client, int timeout_ms)
{
    cupj_request request = {0};
    cupj_result *result;
    request_add(&request, ITEM_OP, "", bytes_of("checksum"));
    request_add(&request, ITEM_BLOB, "stamp",
                (struct bytes){(const char *)stamps, 2 * sizeof *stamps});
    if (*files->checksum)
        request_add(&request, ITEM_BLOB, "checksum", bytes_of(files->checksum));
    cupj_build(client, &request, timeout_ms, &result);
    if (!*files->checksum)
        snprintf(files->checksum, sizeof files->checksum, "%s",
                 json_text(result_reply(result), "checksum"));
    cupj_result_free(result);
    buffer_free(&request.items);
}

bool nvrtc_files_identify(struct nvrtc_files *files, cupj_client *client, int timeout_ms,
                          struct error *error)
{
    struct stamp stamps[2];
    *files->checksum = '\0';
    error->code = CODE_OK;
    if (take_stamps(files, stamps, NULL, error))
        trade_checksum(files, stamps, client, timeout_ms);
    if (*files->checksum || error->code != CODE_OK)
        return error->code == CODE_OK;

    struct buffer sums = {0};
    bool lasts = take_stamps(files, stamps, &sums, error);
    if (sums.failed)
        error_no_memory(error);
    const struct checksum *both = (const void *)sums.data;
    if (error->code == CODE_OK)
        checksum_name_nvrtc(both[0], both[1], files->checksum);
    if (error->code == CODE_OK && lasts)
        trade_checksum(files, stamps, client, timeout_ms);
    buffer_free(&sums);
    return error->code == CODE_OK;
}

static bool add_content(cupj_request *request, const char *field, const char *path,
                        struct checksum *checksum)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    bool added = fd >= 0 && request_add_contents(request, field, fd, LIMIT_USER_TOOLKIT_BYTES);
    if (!added)
        error_set(&request->error, CODE_UNAVAILABLE, "cannot read %s: %m", path);
    if (fd >= 0)
        close(fd);
    struct item item;
    for (struct reader items = request_items(request); added && item_next(&items, &item);)
        if (strcmp(item.key, field) == 0)
            *checksum = checksum_of(item.value);
    return added;
}

static void add_contents(cupj_request *request, const struct nvrtc_files *files)
{
    struct checksum library = {0}, builtins = {0};
    char checksum[CHECKSUM_HEX_SIZE];
    if (!add_content(request, "library", files->library, &library) ||
        !add_content(request, "builtins", files->builtins, &builtins))
        return;
    checksum_name_nvrtc(library, builtins, checksum);
    if (strcmp(checksum, files->checksum) != 0)
        error_set(&request->error, CODE_UNAVAILABLE, "%s changed while it was read",
                  files->library);
}

cupj_result *nvrtc_files_bring(const struct nvrtc_files *files, cupj_client *client, int timeout_ms)
{
    char size[32];
    snprintf(size, sizeof size, "%lu", files->size);
    cupj_request request = {0};
    request_add(&request, ITEM_OP, "", bytes_of("bring"));
    request_add(&request, ITEM_BLOB, "stamp", bytes_of(files->checksum));
    request_add(&request, ITEM_BLOB, "path", bytes_of(files->library));
    request_add(&request, ITEM_NUMBER, "size", bytes_of(size));
    cupj_result *result;
    cupj_build(client, &request, timeout_ms, &result);
    if (cJSON_IsTrue(json_member(result_reply(result), "send"))) {
        cupj_result_free(result);
        add_contents(&request, files);
        cupj_build(client, &request, timeout_ms, &result);
    }
    buffer_free(&request.items);
    return result;
}
