#include "daemon/server/counters.h"

#include <stdio.h>
#include <string.h>

#include "daemon/base/log.h"

const uint64_t latency_bounds_us[LATENCY_BUCKETS] = {
    25, 100, 250, 1000, 5000, 25000, 100000, 250000, 1000000, 5000000, 25000000, 100000000};

static void observe(struct histogram *histogram, uint64_t latency_us)
{
    size_t bucket = 0;
    while (bucket < LATENCY_BUCKETS && latency_us > latency_bounds_us[bucket])
        bucket++;
    histogram->buckets[bucket]++;
    histogram->count++;
    histogram->sum_us += latency_us;
}

/* What the client wrote comes last or in quotes, after all that the daemon vouches for. */
static void log_build(enum code code, const struct caller *caller, const char *name,
                      uint64_t latency_us, const char *reason)
{
    struct buffer quoted = {0};
    for (const char *c = name; *c && quoted.size < 200; c++)
        buffer_printf(&quoted, *c == '"' || *c == '\\' ? "\\%c" : "%c", *c);
    bool failed = code != CODE_OK;
    log_at(failed ? LOG_WARNING : LOG_INFO, "%s uid=%u pid=%d ms=%.1f name=\"%s\" reason=%s",
           failed ? code_words[code] : "miss", caller->tenant.uid, caller->pid,
           (double)latency_us / 1000, buffer_text(&quoted), reason);
    buffer_free(&quoted);
}

void counters_add_refusal(struct counters *counters, const struct caller *caller,
                          const struct error *error)
{
    counters->requests++;
    counters->by_code[error->code]++;
    log_build(error->code, caller, "", 0, error->message);
}

void counters_add_build(struct counters *counters, const struct build *build, uint64_t latency_us)
{
    const char *name = build->request->inputs->part.name;
    struct summary summary = build_summary(build);
    counters->requests++;
    counters->by_code[build->error.code]++;
    if (build->step_count)
        observe(&counters->by_tier[summary.tier], latency_us);

    if (build->error.code != CODE_OK) {
        log_build(build->error.code, build->origin.caller, name, latency_us, build->error.message);
    } else if (summary.miss) {
        struct buffer reason = {0};
        build_reason(&summary, &reason);
        if (summary.no_pch)
            buffer_printf(&reason, "; no precompiled header: %s", summary.no_pch);
        log_build(CODE_OK, build->origin.caller, name, latency_us, buffer_text(&reason));
        buffer_free(&reason);
    }
}

static void add_changed_probe(struct buffer *reason, const char *probe)
{
    buffer_add_text(reason, "changed: ");
    for (const char *at = probe; *at && at - probe < 500; at++) {
        bool is_name = *at == NAME_PLACEHOLDER && at[1];
        buffer_add_char(reason, is_name ? '*' : *at);
        at += is_name;
    }
}

static struct kind_counters *counters_of_kind(struct counters *counters, const char *name,
                                              uid_t uid)
{
    size_t own = 0;
    struct kind_counters *kind = counters->kinds;
    for (; kind < counters->kinds + counters->kind_count; kind++) {
        if (strcmp(kind->name, name) == 0)
            return kind;
        own += kind->first_user == uid;
    }
    if ((own >= MOST_KINDS_OF_A_USER || counters->kind_count >= MOST_KINDS) &&
        strcmp(name, OTHER_KINDS) != 0)
        return counters_of_kind(counters, OTHER_KINDS, uid);
    counters->kind_count++;
    kind->first_user = uid;
    snprintf(kind->name, sizeof kind->name, "%s", name);
    return kind;
}

void counters_init(struct counters *counters)
{
    counters->started_at = loop_now();
    for (const char *const *kind = listed_kinds; *kind; kind++)
        counters_of_kind(counters, *kind, (uid_t)-1);
}

void counters_add_action(struct counters *counters, const struct step *step, const char *kind,
                         const char *name, uint64_t latency_us)
{
    struct kind_counters *counted =
        counters_of_kind(counters, kind, step->origin->caller->tenant.uid);
    counted->by_tier[step->tier]++;
    if (step->tier != TIER_MISS)
        return;
    bool kept = !step->error && !(step->outcome->flags & OUTCOME_VOLATILE);
    counted->not_kept += !kept;
    struct buffer reason = {0};
    buffer_printf(&reason, "%s, ", kind);
    if (!kept)
        buffer_printf(&reason, "not kept: %.500s",
                      step->error ? step->error->message : step->outcome->message);
    else if (step->changed)
        add_changed_probe(&reason, step->changed);
    else
        buffer_add_text(&reason, "new");
    log_build(CODE_OK, step->origin->caller, name, latency_us, buffer_text(&reason));
    buffer_free(&reason);
}
