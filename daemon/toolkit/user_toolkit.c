#include "daemon/toolkit/user_toolkit.h"

#include <stdlib.h>
#include <string.h>

enum user_toolkit_state user_toolkit_state(const struct user_toolkit *toolkit)
{
    const struct fork_server *server = toolkit->server;
    if (server->state == FORK_SERVER_LOADING || server->stale)
        return USER_TOOLKIT_LOADING;
    return server->state == FORK_SERVER_READY ? USER_TOOLKIT_READY : USER_TOOLKIT_REFUSED;
}

static void take_report(struct user_toolkit *toolkit)
{
    /* Keys get the daemon's own hash of the bytes, whatever the library says of itself. */
    toolkit->server->report.compiler = toolkit->upload.identity;
    if (user_toolkit_state(toolkit) == USER_TOOLKIT_REFUSED) {
        upload_close(&toolkit->upload);
        toolkit->upload.size = 0;
    }
}

static void on_changed(void *context)
{
    struct user_toolkit *toolkit = context;
    take_report(toolkit);
    toolkit->changed(toolkit->context);
}

static void start_server(struct user_toolkit *toolkit)
{
    toolkit->server = fork_server_start_users(
        toolkit->upload.files, toolkit->pool->config->job_memory, on_changed, toolkit);
    take_report(toolkit);
}

static void let_server_go(struct user_toolkit *toolkit)
{
    toolkit->server->changed = NULL;
    toolkit->server->stale = true;
    pool_end_stale_spares(toolkit->pool);
    fork_server_release(toolkit->server);
}

bool user_toolkit_revive(struct user_toolkit *toolkit)
{
    if (!toolkit->server->stale)
        return false;
    let_server_go(toolkit);
    start_server(toolkit);
    return true;
}

struct user_toolkit *user_toolkit_new(struct upload *upload, struct pool *pool,
                                      loop_callback *changed, void *context)
{
    struct user_toolkit *toolkit = NEW(struct user_toolkit);
    *toolkit = (struct user_toolkit){.holders = 1,
                                     .name = USER_TOOLKIT_PREFIX,
                                     .upload = upload_move(upload),
                                     .pool = pool,
                                     .changed = changed,
                                     .context = context};
    list_init(&toolkit->link);
    digest_hex(strchr(toolkit->name, '\0'), &upload->identity, sizeof upload->identity);
    start_server(toolkit);
    return toolkit;
}

struct user_toolkit *user_toolkit_hold(struct user_toolkit *toolkit)
{
    toolkit->holders++;
    return toolkit;
}

static void destroy(void *context)
{
    struct user_toolkit *toolkit = context;
    list_remove(&toolkit->link);
    upload_close(&toolkit->upload);
    free(toolkit);
}

void user_toolkit_release(struct user_toolkit *toolkit)
{
    if (--toolkit->holders)
        return;
    toolkit->server->freed = destroy;
    let_server_go(toolkit);
}

bool user_toolkit_is_busy(const struct user_toolkit *toolkit)
{
    return !toolkit->holders || toolkit->server->holders > 1;
}
