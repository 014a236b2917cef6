#include "daemon/toolkit/toolkits.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/job/layout.h"

enum {
    RETRY_BROKEN_MS = 2000,
    MOST_ADOPTED = 16
};

void toolkits_wait(struct toolkits *toolkits, struct waiter *waiter)
{
    list_append(&toolkits->waiters, &waiter->link);
}

void toolkits_wake(struct toolkits *toolkits)
{
    struct link woken; /* those who wait again go on the emptied list */
    list_take_over(&woken, &toolkits->waiters);
    for (struct waiter *waiter; (waiter = LIST_FIRST(struct waiter, link, &woken));) {
        list_remove(&waiter->link);
        waiter->wake(waiter);
    }
}

bool toolkits_driver_too_old(const struct toolkits *toolkits, const struct report *toolkit,
                             bool ptx, char text[256])
{
    const struct fork_server *driver = toolkits->driver.server;
    unsigned have = driver->report.version, need = toolkit->version;
    /* Cubins load on any driver of their major version. PTX needs one that knows its own. */
    if (driver->state != FORK_SERVER_READY || (ptx ? have >= need : have / 100 >= need / 100))
        return false;
    snprintf(text, 256,
             "this node's driver is for CUDA %u.%u and cannot load %s from CUDA %u.%u: update the "
             "driver, or use an older toolkit",
             have / 100, have % 100, ptx ? "PTX" : "images", need / 100, need % 100);
    return true;
}

static void log_state(const struct toolkit *toolkit)
{
    const struct fork_server *server = toolkit->server;
    const char *name = toolkit->root ? toolkit->root : "the driver";
    if (server->stale)
        log_line("%s: %s; it will be loaded again", name,
                 server->state == FORK_SERVER_BROKEN ? server->report.problem : "changed on disk");
    else if (server->state == FORK_SERVER_BROKEN)
        log_line("%s: %s", name, server->report.problem);
    else if (toolkit->root)
        log_line("%s: NVRTC %s is ready", name, server->report.release);
    for (size_t i = 0; i < FEATURE_COUNT && server->state == FORK_SERVER_READY && !server->stale;
         i++)
        if (server->report.off[i][0])
            log_line("%s: %s is off: %s", name, feature_words[i], server->report.off[i]);
}

static void on_changed(void *context)
{
    struct toolkit *toolkit = context;
    struct toolkits *toolkits = toolkit->all;
    char warning[256];
    log_state(toolkit);
    LIST_EACH (other, struct toolkit, link, &toolkits->list)
        if ((other == toolkit || !toolkit->root) && other->server->state == FORK_SERVER_READY &&
            toolkits_driver_too_old(toolkits, &other->server->report, false, warning))
            log_line("%s: %s", other->root, warning);
    toolkits_wake(toolkits);
}

static void unload(struct toolkit *toolkit)
{
    if (toolkit->server)
        toolkit->server->changed = NULL;
    fork_server_release(toolkit->server);
    toolkit->server = NULL;
}

static void load(struct toolkit *toolkit)
{
    unload(toolkit);
    toolkit->started_at = loop_now();
    toolkit->server =
        fork_server_start(toolkit->root, toolkit->all->config->job_memory, on_changed, toolkit);
    if (toolkit->server->state == FORK_SERVER_BROKEN)
        log_state(toolkit);
}

static struct toolkit *add(struct toolkits *toolkits, const char *root)
{
    struct toolkit *toolkit = NEW(struct toolkit);
    toolkit->all = toolkits;
    toolkit->root = memory_text(bytes_of(root));
    list_append(&toolkits->list, &toolkit->link);
    load(toolkit);
    return toolkit;
}

bool toolkits_open(struct toolkits *toolkits, const struct config *config, struct error *error)
{
    *toolkits = (struct toolkits){.config = config, .driver.all = toolkits};
    list_init(&toolkits->list);
    list_init(&toolkits->waiters);

    struct arena *arena = arena_new();
    struct layout layout;
    for (size_t i = 0; i < config->toolkits.count && error->code == CODE_OK; i++) {
        const char *root = config->toolkits.items[i];
        if (layout_find(&layout, root, arena))
            add(toolkits, root);
        else
            error_set(error, CODE_BAD_REQUEST,
                      "--toolkit %s: it has no libnvrtc.so of CUDA 12 or later", root);
    }
    const char *usual = config->toolkits.count ? NULL : layout_usual_root(arena);
    if (usual)
        add(toolkits, usual);
    else if (!config->toolkits.count)
        log_line("no CUDA Toolkit found; name one with --toolkit");
    arena_release(arena);
    load(&toolkits->driver);
    return error->code == CODE_OK;
}

void toolkits_close(struct toolkits *toolkits)
{
    LIST_EACH (toolkit, struct toolkit, link, &toolkits->list) {
        unload(toolkit);
        free(toolkit->root);
        free(toolkit);
    }
    unload(&toolkits->driver);
}

static bool refresh(struct toolkit *toolkit)
{
    const struct fork_server *server = toolkit->server;
    if (server->stale || (server->state == FORK_SERVER_BROKEN && toolkit->root &&
                          loop_now() - toolkit->started_at > RETRY_BROKEN_MS))
        load(toolkit);
    return toolkit->server->state == FORK_SERVER_LOADING;
}

bool toolkits_refresh(struct toolkits *toolkits)
{
    bool loading = refresh(&toolkits->driver);
    LIST_EACH (toolkit, struct toolkit, link, &toolkits->list)
        loading |= refresh(toolkit);
    return loading;
}

struct toolkit *toolkits_adopt(struct toolkits *toolkits, const char *library, struct error *error)
{
    size_t adopted = 0;
    LIST_EACH (toolkit, struct toolkit, link, &toolkits->list) {
        if (strcmp(toolkit->root, library) == 0) {
            refresh(toolkit);
            return toolkit;
        }
        adopted += toolkit->adopted;
    }
    if (adopted == MOST_ADOPTED) {
        error_set(error, CODE_BUSY, "this daemon has adopted %d libraries already", MOST_ADOPTED);
        return NULL;
    }
    struct toolkit *toolkit = add(toolkits, library);
    toolkit->adopted = true;
    return toolkit;
}

static bool is_named(const struct report *report, const char *wanted)
{
    size_t size = strlen(wanted);
    return strcasecmp(wanted, report->build_id) == 0 ||
           (text_starts_with(report->release, wanted) &&
            (!report->release[size] || report->release[size] == '.'));
}

static void explain_none(struct toolkits *toolkits, const char *wanted, struct error *error)
{
    struct buffer have = {0};
    LIST_EACH (toolkit, struct toolkit, link, &toolkits->list) {
        const struct report *report = &toolkit->server->report;
        buffer_printf(&have, "%s%s (%s)", have.size ? ", " : "", toolkit->root,
                      report->problem[0] ? report->problem : report->release);
    }
    error_set(error, CODE_UNAVAILABLE, "no working toolkit%s%s; the daemon has %s",
              wanted ? " matches " : "", wanted ? wanted : "",
              have.size ? buffer_text(&have) : "none");
    error_hint(error, "start cupjd with --toolkit DIR");
    buffer_free(&have);
}

struct toolkit *toolkits_choose(struct toolkits *toolkits, const char *wanted, struct error *error)
{
    char warning[256];
    struct toolkit *too_new = NULL;
    if (refresh(&toolkits->driver))
        return NULL;
    LIST_EACH (toolkit, struct toolkit, link, &toolkits->list) {
        if (toolkit->adopted && !wanted)
            continue;
        if (refresh(toolkit))
            return NULL;
        const struct report *report = &toolkit->server->report;
        if (toolkit->server->state != FORK_SERVER_READY || (wanted && !is_named(report, wanted)))
            continue;
        if (wanted || !toolkits_driver_too_old(toolkits, report, false, warning))
            return toolkit;
        too_new = too_new ? too_new : toolkit;
    }
    if (!too_new)
        explain_none(toolkits, wanted, error);
    return too_new;
}
