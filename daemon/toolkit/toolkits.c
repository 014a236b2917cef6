#include "daemon/toolkit/toolkits.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/job/layout.h"

bool driver_is_too_old(const struct fork_server *driver, const struct report *toolkit, bool ptx,
                       char text[256])
{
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

enum {
    RETRY_NEEDED_MS = 2000,       /* after it failed, for a broken toolkit that is waited for */
    RETRY_UNNEEDED_MS = 30000,    /* and for one that is passed over */
    LONGEST_WAIT_MS = 120 * 1000, /* of one request, also for a toolkit that keeps changing */
    MOST_ADOPTED = 16
};

static void log_state(const struct toolkit *toolkit)
{
    const struct fork_server *server = toolkit->server;
    const char *name = toolkit->root ? toolkit->root : "the driver";
    if (server->stale)
        log_at(server->state == FORK_SERVER_BROKEN ? LOG_WARNING : LOG_INFO,
               "%s: %s; it will be loaded again", name,
               server->state == FORK_SERVER_BROKEN ? server->report.problem : "changed on disk");
    else if (server->state == FORK_SERVER_BROKEN)
        log_at(toolkit->root ? LOG_WARNING : LOG_INFO, "%s: %s", name, server->report.problem);
    else if (toolkit->root)
        log_line("%s: NVRTC %s is ready", name, server->report.release);
    for (size_t i = 0; i < FEATURE_COUNT && server->state == FORK_SERVER_READY && !server->stale;
         i++)
        if (server->report.off[i][0])
            log_line("%s: %s is off: %s", name, feature_words[i], server->report.off[i]);
}

static void let_go(struct fork_server **server)
{
    if (*server)
        (*server)->changed = NULL;
    fork_server_release(*server);
    *server = NULL;
}

static void warn_of_old_driver(const struct toolkit *changed)
{
    const struct toolkits *toolkits = changed->all;
    char warning[256];
    LIST_EACH (other, struct toolkit, link, &toolkits->list)
        if ((other == changed || !changed->root) && other->server->state == FORK_SERVER_READY &&
            driver_is_too_old(toolkits->driver.server, &other->server->report, false, warning))
            log_warning("%s: %s", other->root, warning);
}

static void on_changed(void *context)
{
    struct toolkit *toolkit = context;
    bool is_news = true;
    if (toolkit->retry) {
        is_news = strcmp(toolkit->retry->report.problem, toolkit->server->report.problem) != 0;
        let_go(&toolkit->server);
        toolkit->server = toolkit->retry;
        toolkit->retry = NULL;
    }
    if (toolkit->server->state == FORK_SERVER_BROKEN)
        toolkit->failed_at = loop_now();
    if (is_news)
        log_state(toolkit);
    warn_of_old_driver(toolkit);
    defer_announce(&toolkit->all->changed);
}

static void unload(struct toolkit *toolkit)
{
    let_go(&toolkit->server);
    let_go(&toolkit->retry);
}

/* `place` is the toolkit's server or its retry. */
static void start_server(struct toolkit *toolkit, struct fork_server **place)
{
    let_go(place);
    *place =
        fork_server_start(toolkit->root, toolkit->all->config->job_memory, on_changed, toolkit);
    if ((*place)->state == FORK_SERVER_BROKEN)
        on_changed(toolkit);
}

static void load(struct toolkit *toolkit)
{
    start_server(toolkit, &toolkit->server);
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
    list_init(&toolkits->changed);
    load(&toolkits->driver);

    struct arena *arena = arena_new();
    struct layout layout;
    /* One that is missing or closed is only broken, unless no other was named. */
    size_t missing = 0;
    for (size_t i = 0; i < config->toolkits.count; i++)
        missing += !layout_find(&layout, config->toolkits.items[i], arena) && errno == ENOENT;
    if (missing && missing == config->toolkits.count)
        error_set(error, CODE_BAD_REQUEST,
                  "--toolkit %s: it has no libnvrtc.so of CUDA 12 or later",
                  config->toolkits.items[0]);
    for (size_t i = 0; i < config->toolkits.count && error->code == CODE_OK; i++)
        add(toolkits, config->toolkits.items[i]);
    const char *usual = config->toolkits.count ? NULL : layout_usual_root(arena);
    if (usual)
        add(toolkits, usual);
    else if (!config->toolkits.count)
        log_warning("no CUDA Toolkit found; name one with --toolkit");
    arena_release(arena);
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

static void refresh(struct toolkit *toolkit, uint64_t retry_after_ms)
{
    if (toolkit->server->stale)
        load(toolkit);
    else if (toolkit->server->state == FORK_SERVER_BROKEN && toolkit->root && !toolkit->retry &&
             loop_now() - toolkit->failed_at > retry_after_ms)
        start_server(toolkit, &toolkit->retry);
}

static bool toolkit_is_loading(struct toolkit *toolkit, uint64_t since)
{
    refresh(toolkit, RETRY_UNNEEDED_MS);
    return toolkit->server->state == FORK_SERVER_LOADING && loop_now() - since < LONGEST_WAIT_MS;
}

/* A request waits for a broken toolkit to fail once, and no more. */
static bool toolkit_may_recover(struct toolkit *toolkit, uint64_t since)
{
    if (toolkit->failed_at >= since)
        return false;
    refresh(toolkit, RETRY_NEEDED_MS);
    return toolkit->retry != NULL;
}

bool toolkit_is_unsettled(struct toolkit *toolkit, uint64_t since)
{
    return toolkit_is_loading(toolkit, since) || toolkit_may_recover(toolkit, since);
}

bool toolkits_are_unsettled(struct toolkits *toolkits, uint64_t since)
{
    bool unsettled = toolkit_is_unsettled(&toolkits->driver, since);
    LIST_EACH (toolkit, struct toolkit, link, &toolkits->list)
        unsettled |= toolkit_is_unsettled(toolkit, since);
    return unsettled;
}

struct toolkit *toolkits_adopt(struct toolkits *toolkits, const char *library, struct error *error)
{
    size_t adopted = 0;
    LIST_EACH (toolkit, struct toolkit, link, &toolkits->list) {
        if (strcmp(toolkit->root, library) == 0)
            return toolkit;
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
    return strcasecmp(wanted, report->build_id) == 0 || strcmp(wanted, report->checksum) == 0 ||
           (text_starts_with(report->release, wanted) &&
            (!report->release[size] || report->release[size] == '.'));
}

static void explain_none(struct toolkits *toolkits, const char *wanted, struct error *error)
{
    struct buffer have = {0};
    LIST_EACH (toolkit, struct toolkit, link, &toolkits->list) {
        const struct report *report = &toolkit->server->report;
        buffer_printf(&have, "%s%s (%s)", have.size ? ", " : "", toolkit->root,
                      report->problem[0]   ? report->problem
                      : report->release[0] ? report->release
                                           : "still loading");
    }
    error_set(error, CODE_UNAVAILABLE, "no working toolkit%s%s; the daemon has %s",
              wanted ? " matches " : "", wanted ? wanted : "",
              have.size ? buffer_text(&have) : "none");
    error_hint(error, "start cupjd with --toolkit DIR");
    buffer_free(&have);
}

static bool is_candidate(const struct toolkit *toolkit, const char *wanted)
{
    return wanted || !toolkit->adopted;
}

struct toolkit *toolkits_choose(struct toolkits *toolkits, const char *wanted, uint64_t since,
                                struct error *error)
{
    char warning[256];
    struct toolkit *too_new = NULL;
    if (toolkit_is_loading(&toolkits->driver, since))
        return NULL;
    LIST_EACH (toolkit, struct toolkit, link, &toolkits->list) {
        if (!is_candidate(toolkit, wanted))
            continue;
        if (toolkit_is_loading(toolkit, since))
            return NULL;
        const struct report *report = &toolkit->server->report;
        if (toolkit->server->state != FORK_SERVER_READY || (wanted && !is_named(report, wanted)))
            continue;
        if (wanted || !driver_is_too_old(toolkits->driver.server, report, false, warning))
            return toolkit;
        too_new = too_new ? too_new : toolkit;
    }
    if (too_new)
        return too_new;

    bool hopeful = false;
    LIST_EACH (toolkit, struct toolkit, link, &toolkits->list)
        hopeful |= is_candidate(toolkit, wanted) && toolkit_may_recover(toolkit, since);
    if (!hopeful)
        explain_none(toolkits, wanted, error);
    return NULL;
}
