/* Gets the daemon to serve the caller's own NVRTC. */
#include <limits.h>
#include <string.h>

#include "client/lib/client.h"
#include "client/lib/result.h"

/* A daemon answers pings while a toolkit hangs in loading. That may take so many times the
 * client's patience. */
#define PATIENCES_TO_LOAD 20

static bool has_build(const cJSON *toolkit, const char *build_id)
{
    return strcmp(json_text(toolkit, "build_id"), build_id) == 0;
}

static bool lists_build(const cupj_result *ping, const char *build_id)
{
    const cJSON *toolkits = json_member(result_reply(ping), "toolkits"), *toolkit;
    cJSON_ArrayForEach (toolkit, toolkits)
        if (has_build(toolkit, build_id))
            return true;
    return false;
}

static cupj_result *replace(cupj_result *old, cupj_result *new)
{
    cupj_result_free(old);
    return new;
}

static cupj_result *call(cupj_client *client, const char *op, const char *field, const char *text)
{
    cupj_result *result;
    int patience_ms = client ? client->patience_ms : 0;
    int timeout_ms =
        patience_ms < INT_MAX / PATIENCES_TO_LOAD ? patience_ms * PATIENCES_TO_LOAD : -1;
    cupj_call(client, op, field, text, text ? strlen(text) : 0, timeout_ms, &result);
    return result;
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
    if (!lists_build(result, build_id))
        result = replace(result, call(client, "ping", "wait", NULL));
    if (cupj_result_status(result) != CUPJ_OK || lists_build(result, build_id))
        return result;

    result = replace(result, call(client, "adopt", "library", library));
    if (cupj_result_status(result) != CUPJ_OK || has_build(result_reply(result), build_id))
        return result;
    return replace(
        result, cupj_result_failure(CUPJ_UNAVAILABLE, "that file is now another build of NVRTC"));
}

cupj_status cupj_provide_nvrtc(cupj_client *client, const char *build_id, const char *library,
                               cupj_result **result)
{
    cupj_result *provided =
        build_id && library
            ? provide(client, build_id, library)
            : cupj_result_failure(CUPJ_BAD_REQUEST, "cupj_provide_nvrtc() was given NULL");
    cupj_status status = cupj_result_status(provided);
    if (result)
        *result = provided;
    else
        cupj_result_free(provided);
    return status;
}
