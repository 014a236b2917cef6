#include "daemon/toolkit/choice.h"

#include <string.h>

#include "daemon/toolkit/driver_age.h"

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
