#include "client/preload/nvrtc/route.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/base/child.h"
#include "client/base/clock.h"
#include "client/preload/common/loader.h"
#include "client/preload/common/report.h"
#include "util/buffer.h"

#define START_MS 10000 /* for cupj-client to start a private daemon */

/* cupj-client checks that the private socket is this user's, and starts one daemon for all ranks.
 * It then prints the socket's path, last. */
static cupj_client *start_private(const char *program, char why[WHY_SIZE])
{
    struct buffer output = {0};
    if (!child_run((const char *[]){program, "start", "--private", NULL}, START_MS, &output)) {
        if (errno == ETIMEDOUT)
            snprintf(why, WHY_SIZE, "%s started no private daemon in %d s", program,
                     START_MS / 1000);
        else
            snprintf(why, WHY_SIZE, "%s started no private daemon: %m", program);
        buffer_free(&output);
        return NULL;
    }
    output.size -= output.size > 0; /* the last line's end */
    const char *text = buffer_text(&output), *line_end = strrchr(text, '\n');
    const char *path = line_end ? line_end + 1 : text;
    static cupj_client *_Atomic kept; /* other threads may use it, so it is never freed */
    if (path[0] == '/' && !kept)
        kept = libcupj_client(libcupj(), path);
    cupj_client *client = path[0] == '/' ? kept : NULL;
    if (!client)
        snprintf(why, WHY_SIZE, "%s started no private daemon: %s", program, text);
    buffer_free(&output);
    return client;
}

/* On failure, sets why the library has no route and when to look again. */
static cupj_status provide(const struct library *library, struct route *route)
{
    const struct libcupj *cupj = libcupj();
    cupj_result *result;
    char builtins[PATH_MAX], socket[128];
    route->look_again_at = clock_ms() + PRELOAD_BACKOFF_MS;
    if (!route->client || !library_find_builtins(library, builtins, route->refusal))
        return CUPJ_UNAVAILABLE;
    cupj_status status = cupj->provide_nvrtc_files(route->client, library->build_id, library->path,
                                                   builtins, &result);
    cupj->client_socket(route->client, socket, sizeof socket);
    if (status == CUPJ_NO_DAEMON) {
        snprintf(route->refusal, WHY_SIZE, "%s", cupj->result_message(result));
        route->look_again_at = 0;
    } else if (status != CUPJ_OK) {
        snprintf(route->refusal, WHY_SIZE, "the daemon on %s does not serve %s: %s", socket,
                 library->path, cupj->result_message(result));
        /* After a hang, the client has a backoff of its own. */
        bool has_hung = status == CUPJ_UNAVAILABLE && !cupj->result_is_reply(result);
        route->look_again_at = clock_ms() + (has_hung ? 0 : PRELOAD_BACKOFF_MS);
    }
    cupj->result_free(result);
    return status;
}

static struct route find_route(const struct library *library)
{
    struct route route = {.client = libcupj()->client};
    const char *program = secure_getenv("CUPJ_CLIENT");
    cupj_status status = provide(library, &route);
    if (status == CUPJ_DENIED && program && *program) {
        report_line("%s; a private daemon is used", route.refusal);
        route.client = start_private(program, route.refusal);
        status = provide(library, &route);
    }
    if (status == CUPJ_OK)
        return (struct route){.client = route.client};
    route.client = NULL;
    return route;
}

static void set_route(struct library *library, const struct route *route)
{
    lock();
    library->route = *route;
    unlock();
}

/* Sets `outdated` if the daemon had the library, and may have lost it before or during this call.
 */
static cupj_result *try_route(struct library *library, const cupj_request *request,
                              cupj_progress *progress, void *context, char why[WHY_SIZE],
                              bool *outdated)
{
    const struct libcupj *cupj = libcupj();
    lock();
    struct route route = library->route;
    unlock();
    if (!route.client && clock_ms() >= route.look_again_at) {
        route = find_route(library);
        set_route(library, &route);
    }
    memcpy(why, route.refusal, WHY_SIZE);
    /* A build that finds no daemon is still recorded. */
    if (!route.client && route.look_again_at)
        return NULL;

    cupj_result *result;
    cupj_status status = cupj->build_many(route.client ? route.client : cupj->client, &request, 1,
                                          -1, progress, context, &result);
    bool was_restarted =
        status == CUPJ_UNAVAILABLE && cupj->result_is_reply(result) && !*cupj->result_cache(result);
    if (status == CUPJ_NO_DAEMON || was_restarted)
        set_route(library, &(struct route){0});
    *outdated = route.client && was_restarted;
    snprintf(why, WHY_SIZE, "%s", cupj->result_message(result));
    return result;
}

cupj_result *route_build(struct library *library, const cupj_request *request,
                         cupj_progress *progress, void *context, char why[WHY_SIZE])
{
    bool outdated = false;
    cupj_result *result = try_route(library, request, progress, context, why, &outdated);
    if (!outdated)
        return result;
    libcupj()->result_free(result);
    return try_route(library, request, progress, context, why, &outdated);
}
