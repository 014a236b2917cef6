/* Gets the daemon to serve the caller's own NVRTC. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/base/files.h"
#include "client/lib/client.h"
#include "client/lib/request.h"
#include "client/lib/result.h"
#include "client/lib/status.h"
#include "util/checksum.h"

struct nvrtc_files {
    const char *library;
    char builtins[PATH_MAX];
    /* Set by identify(). */
    uint64_t size;
    char checksum[CHECKSUM_HEX_SIZE];
};

#define BUILTINS "libnvrtc-builtins.so."

/* A daemon answers pings while a toolkit hangs in loading. That may take so many times the
 * client's patience. */
#define PATIENCES_TO_LOAD 20

static int time_to_load_ms(const cupj_client *client)
{
    int patience_ms = client ? client->patience_ms : 0;
    return patience_ms < INT_MAX / PATIENCES_TO_LOAD ? patience_ms * PATIENCES_TO_LOAD : -1;
}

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

/* With `builtins` NULL, they are sought beside the library. */
static bool find_files(struct nvrtc_files *files, const char *library, const char *builtins,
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
                           cupj_client *client)
{
    cupj_request request = {0};
    cupj_result *result;
    request_add(&request, ITEM_OP, "", bytes_of("checksum"));
    request_add(&request, ITEM_BLOB, "stamp",
                (struct bytes){(const char *)stamps, 2 * sizeof *stamps});
    if (*files->checksum)
        request_add(&request, ITEM_BLOB, "checksum", bytes_of(files->checksum));
    cupj_build(client, &request, time_to_load_ms(client), &result);
    if (!*files->checksum)
        snprintf(files->checksum, sizeof files->checksum, "%s",
                 json_text(result_reply(result), "checksum"));
    cupj_result_free(result);
    buffer_free(&request.items);
}

/* Reads the files only if the daemon does not remember the checksum for their stamps. */
static bool identify(struct nvrtc_files *files, cupj_client *client, struct error *error)
{
    struct stamp stamps[2];
    *files->checksum = '\0';
    error->code = CODE_OK;
    if (take_stamps(files, stamps, NULL, error))
        trade_checksum(files, stamps, client);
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
        trade_checksum(files, stamps, client);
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

/* Returns the reply to the op "bring", which names the toolkit if it is a success. The files are
 * sent only if this tenant has not brought them. */
static cupj_result *bring(const struct nvrtc_files *files, cupj_client *client)
{
    char size[32];
    snprintf(size, sizeof size, "%lu", files->size);
    cupj_request request = {0};
    request_add(&request, ITEM_OP, "", bytes_of("bring"));
    request_add(&request, ITEM_BLOB, "stamp", bytes_of(files->checksum));
    request_add(&request, ITEM_BLOB, "path", bytes_of(files->library));
    request_add(&request, ITEM_NUMBER, "size", bytes_of(size));
    cupj_result *result;
    cupj_build(client, &request, time_to_load_ms(client), &result);
    if (cJSON_IsTrue(json_member(result_reply(result), "send"))) {
        cupj_result_free(result);
        add_contents(&request, files);
        cupj_build(client, &request, time_to_load_ms(client), &result);
    }
    buffer_free(&request.items);
    return result;
}

static bool has(const cJSON *toolkit, const char *key, const char *value)
{
    return strcmp(json_text(toolkit, key), value) == 0;
}

/* NULL if the daemon has none like that. */
static const cJSON *listed(const cupj_result *ping, const char *key, const char *value)
{
    const cJSON *toolkits = json_member(result_reply(ping), "toolkits"), *toolkit;
    cJSON_ArrayForEach (toolkit, toolkits)
        if (has(toolkit, key, value))
            return toolkit;
    return NULL;
}

static cupj_result *replace(cupj_result *old, cupj_result *new)
{
    cupj_result_free(old);
    return new;
}

static cupj_result *call(cupj_client *client, const char *op, const char *field, const char *text)
{
    cupj_result *result;
    cupj_call(client, op, field, text, text ? strlen(text) : 0, time_to_load_ms(client), &result);
    return result;
}

/* Whatever the cause, a private daemon may do better: it opens the library where it lies. */
static cupj_result *bring_or_deny(cupj_client *client, const struct nvrtc_files *files)
{
    cupj_result *result = bring(files, client);
    cupj_status status = cupj_result_status(result);
    if (status == CUPJ_NO_DAEMON || status == CUPJ_NO_MEMORY ||
        *json_text(result_reply(result), "toolkit"))
        return result;
    const char *why =
        status == CUPJ_OK ? "it did not keep the library" : cupj_result_message(result);
    return replace(result, cupj_result_failure(CUPJ_DENIED, why));
}

/* A private daemon finds the builtins by itself, and they may be others than the caller's. */
static cupj_result *hand_over(cupj_client *client, const struct nvrtc_files *files)
{
    cupj_result *result = call(client, "adopt", "library", files->library);
    cupj_status status = cupj_result_status(result);
    if (status == CUPJ_DENIED ||
        (status == CUPJ_OK && !has(result_reply(result), "checksum", files->checksum)))
        return replace(result, bring_or_deny(client, files));
    return result;
}

/* Only a second ping waits, for toolkits that are still loading. */
static cupj_result *await_listing(cupj_client *client, cupj_result *ping, const char *key,
                                  const char *value)
{
    if (listed(ping, key, value) || !listed(ping, "state", "loading"))
        return ping;
    return replace(ping, call(client, "ping", "wait", NULL));
}

static cupj_result *name_it(cupj_client *client, cupj_result *result, const char *build_id,
                            const char *library, const char *name)
{
    return nvrtc_names_set(&client->toolkits, build_id, library, name) ? result
                                                                       : replace(result, NULL);
}

/* Takes the reply to a ping. */
static cupj_result *provide_files(cupj_client *client, cupj_result *result, const char *build_id,
                                  const char *library, const char *builtins)
{
    struct nvrtc_files files;
    struct error error;
    if (!find_files(&files, library, builtins, &error) || !identify(&files, client, &error)) {
        connection_free(client_take(client)); /* it may have the process's last descriptor */
        return replace(result, result_from_error(&error));
    }
    result = await_listing(client, result, "checksum", files.checksum);
    const cJSON *toolkit = listed(result, "checksum", files.checksum);
    if (!toolkit && cupj_result_status(result) == CUPJ_OK)
        toolkit = result_reply(result = replace(result, hand_over(client, &files)));
    if (cupj_result_status(result) != CUPJ_OK)
        return result;
    if (!has(toolkit, "build_id", build_id))
        return replace(result, cupj_result_failure(CUPJ_UNAVAILABLE,
                                                   "that file is now another build of NVRTC"));
    const char *brought = json_text(toolkit, "toolkit");
    return name_it(client, result, build_id, library, *brought ? brought : files.checksum);
}

/* Where `library` is missing or is another build, as it may be for a record from another node, the
 * build id is all that there is to go by. Takes `failure`. */
static cupj_result *go_by_build_id(cupj_client *client, cupj_result *failure, const char *build_id,
                                   const char *library)
{
    cupj_result *ping =
        await_listing(client, call(client, "ping", NULL, NULL), "build_id", build_id);
    if (!listed(ping, "build_id", build_id))
        return replace(ping, failure);
    return name_it(client, replace(failure, ping), build_id, library, build_id);
}

static cupj_result *provide(cupj_client *client, const char *build_id, const char *library,
                            const char *builtins)
{
    if (!build_id || !library)
        return cupj_result_failure(CUPJ_BAD_REQUEST, "cupj_provide_nvrtc() was given NULL");
    cupj_result *result = call(client, "ping", NULL, NULL);
    if (cupj_result_status(result) != CUPJ_OK)
        return result;
    result = provide_files(client, result, build_id, library, builtins);
    bool is_not_there =
        cupj_result_status(result) == CUPJ_UNAVAILABLE && !cupj_result_is_reply(result);
    return is_not_there && !builtins ? go_by_build_id(client, result, build_id, library) : result;
}

cupj_status cupj_provide_nvrtc_files(cupj_client *client, const char *build_id, const char *library,
                                     const char *builtins, cupj_result **result)
{
    cupj_result *provided = provide(client, build_id, library, builtins);
    cupj_status status = cupj_result_status(provided);
    if (result)
        *result = provided;
    else
        cupj_result_free(provided);
    return status;
}

cupj_status cupj_provide_nvrtc(cupj_client *client, const char *build_id, const char *library,
                               cupj_result **result)
{
    return cupj_provide_nvrtc_files(client, build_id, library, NULL, result);
}
