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

static bool lists(const cupj_result *ping, const char *key, const char *value)
{
    const cJSON *toolkits = json_member(result_reply(ping), "toolkits"), *toolkit;
    cJSON_ArrayForEach (toolkit, toolkits)
        if (has(toolkit, key, value))
            return true;
    return false;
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
static cupj_result *bring_or_deny(cupj_client *client, const char *build_id, const char *library)
{
    cupj_result *result = bring(client, build_id, library, time_to_load_ms(client));
    cupj_status status = cupj_result_status(result);
    if (status == CUPJ_NO_DAEMON || status == CUPJ_NO_MEMORY ||
        *json_text(result_reply(result), "toolkit"))
        return result;
    const char *why =
        status == CUPJ_OK ? "it did not keep the library" : cupj_result_message(result);
    return replace(result, cupj_result_failure(CUPJ_DENIED, why));
}

static cupj_result *provide(cupj_client *client, const char *build_id, const char *library)
{
    /* Only the second ping waits, for toolkits that are still loading. */
    cupj_result *result = call(client, "ping", NULL, NULL);
    if (cupj_result_status(result) != CUPJ_OK)
        return result;
    if (json_number(result_reply(result), "revision") < 1)
        return replace(result,
                       cupj_result_failure(CUPJ_DENIED, "it is of an older release of cupj"));
    if (!lists(result, "build_id", build_id) && lists(result, "state", "loading"))
        result = replace(result, call(client, "ping", "wait", NULL));
    if (cupj_result_status(result) != CUPJ_OK || lists(result, "build_id", build_id))
        return result;

    result = replace(result, call(client, "adopt", "library", library));
    if (cupj_result_status(result) == CUPJ_DENIED)
        result = replace(result, bring_or_deny(client, build_id, library));
    if (cupj_result_status(result) != CUPJ_OK || has(result_reply(result), "build_id", build_id))
        return result;
    return replace(
        result, cupj_result_failure(CUPJ_UNAVAILABLE, "that file is now another build of NVRTC"));
}

static cupj_result *provide_and_name(cupj_client *client, const char *build_id, const char *library)
{
    cupj_result *result = provide(client, build_id, library);
    const char *name = json_text(result_reply(result), "toolkit");
    if (cupj_result_status(result) != CUPJ_OK ||
        names_set(&client->toolkits, build_id, *name ? name : build_id))
        return result;
    return replace(result, NULL);
}

cupj_status cupj_provide_nvrtc(cupj_client *client, const char *build_id, const char *library,
                               cupj_result **result)
{
    cupj_result *provided =
        build_id && library
            ? provide_and_name(client, build_id, library)
            : cupj_result_failure(CUPJ_BAD_REQUEST, "cupj_provide_nvrtc() was given NULL");
    cupj_status status = cupj_result_status(provided);
    if (result)
        *result = provided;
    else
        cupj_result_free(provided);
    return status;
}
