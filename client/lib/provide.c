/* Gets the daemon to serve the caller's own NVRTC. */
#include <limits.h>
#include <string.h>

#include "client/lib/bring.h"
#include "client/lib/client.h"
#include "client/lib/result.h"

/* A daemon answers pings while a toolkit hangs in loading. That may take so many times the
 * client's patience. */
#define PATIENCES_TO_LOAD 20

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

static int time_to_load_ms(const cupj_client *client)
{
    int patience_ms = client ? client->patience_ms : 0;
    return patience_ms < INT_MAX / PATIENCES_TO_LOAD ? patience_ms * PATIENCES_TO_LOAD : -1;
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
    cupj_result *result = nvrtc_files_bring(files, client, time_to_load_ms(client));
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
    if (!nvrtc_files_find(&files, library, builtins, &error) ||
        !nvrtc_files_identify(&files, client, time_to_load_ms(client), &error)) {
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
