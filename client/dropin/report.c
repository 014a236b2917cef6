#include "client/dropin/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/base/libc.h"
#include "client/dropin/lock.h"
#include "client/dropin/route.h"
#include "proto/text.h"

enum {
    MOST_KINDS = 8
};

/* Counts by text. The last row takes all that find no room. */
struct counts {
    struct {
        char text[WHY_SIZE];
        size_t count;
    } rows[MOST_KINDS];
    size_t total;
};

static struct {
    pid_t owner; /* a child of fork() starts from nothing */
    struct counts tiers, reasons, no_pch;
    uint64_t saved_us;
    struct tally *tally; /* which has those counts too, until they are printed; or NULL */
} summary;

static bool is_on(const char *variable)
{
    const char *value = secure_getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

bool report_is_required(void)
{
    return is_on("CUPJ_REQUIRE");
}

bool report_is_wanted(void)
{
    return libc_is_ours() && (is_on("CUPJ_DEBUG") || is_on("CUPJ_SUMMARY") || report_is_required());
}

void report_line(const char *format, ...)
{
    struct buffer line = {0}, plain = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&line, format, arguments);
    va_end(arguments);
    text_add_plain(&plain, buffer_bytes(&line), "");
    fprintf(stderr, "cupj[%d]: %s\n", getpid(), buffer_text(&plain));
    buffer_free(&line);
    buffer_free(&plain);
}

static uint64_t microseconds(double milliseconds)
{
    return milliseconds > 0 ? (uint64_t)(1000 * milliseconds) : 0;
}

static void count(struct counts *counts, const char *text, double saved_ms)
{
    if (!libc_is_ours() || !is_on("CUPJ_SUMMARY"))
        return;
    char cut[WHY_SIZE];
    struct buffer plain = {0};
    text_add_plain(&plain, bytes_of(text), "");
    snprintf(cut, sizeof cut, "%s", buffer_text(&plain));
    buffer_free(&plain);

    lock();
    if (summary.owner != getpid())
        memset(&summary, 0, sizeof summary);
    summary.owner = getpid();
    size_t i = 0;
    while (i < MOST_KINDS - 1 && counts->rows[i].count && strcmp(counts->rows[i].text, cut) != 0)
        i++;
    snprintf(counts->rows[i].text, WHY_SIZE, "%s", i < MOST_KINDS - 1 ? cut : "other reasons");
    counts->rows[i].count++;
    counts->total++;
    summary.saved_us += microseconds(saved_ms);
    if ((summary.tally = tally_open())) {
        summary.tally->nvrtc.served += counts == &summary.tiers;
        summary.tally->nvrtc.run += counts == &summary.reasons;
        summary.tally->nvrtc.saved_us += microseconds(saved_ms);
    }
    unlock();
}

void report_served(const char *name, const char *tier, double saved_ms)
{
    if (is_on("CUPJ_DEBUG"))
        report_line("%s: by the daemon (%s)", name, tier);
    count(&summary.tiers, tier, saved_ms);
}

void report_no_pch(const char *name, const char *why)
{
    if (is_on("CUPJ_DEBUG"))
        report_line("%s: no precompiled header (%s)", name, why);
    count(&summary.no_pch, why, 0);
}

void report_not_served(const char *name, const char *where, const char *why)
{
    if (is_on("CUPJ_DEBUG") || report_is_required())
        report_line("%s: %s (%s)", name, where, why);
    count(&summary.reasons, why, 0);
}

static void count_program(struct kind_tally *tally, const struct verdict *verdict)
{
    if (verdict->state == VERDICT_SERVED) {
        tally->served++;
        tally->saved_us += microseconds(verdict->saved_ms);
        return;
    }
    tally->run++;
    if (verdict->not_kept.code != CODE_OK && tally->not_kept++ == 0) {
        struct buffer plain = {0};
        text_add_plain(&plain, bytes_of(verdict->not_kept.message), "");
        snprintf(tally->first_reason, sizeof tally->first_reason, "%s", buffer_text(&plain));
        buffer_free(&plain);
    }
}

void report_program(enum program_kind program, const struct verdict *verdict, struct tally *tally)
{
    const char *name = program_words[program];
    if (is_on("CUPJ_DEBUG") && verdict->state == VERDICT_SERVED)
        report_line("%s %s: by the daemon (%s)", name, verdict->source, tier_words[verdict->tier]);
    else if (is_on("CUPJ_DEBUG") && verdict->not_kept.code == CODE_OK)
        report_line("%s %s: in this process (miss)", name, verdict->source);
    else if (is_on("CUPJ_DEBUG"))
        report_line("%s %s: in this process (not kept: %s)", name, verdict->source,
                    verdict->not_kept.message);

    struct kind_tally own = {0};
    count_program(tally ? &tally->programs[program] : &own, verdict);
    if (is_on("CUPJ_SUMMARY"))
        tally_say_kind(getpid(), name, &own);
}

static void print_reasons(const struct counts *counts, const char *what)
{
    for (size_t i = 0; i < MOST_KINDS && counts->rows[i].count; i++)
        tally_say(summary.owner, "%zu %s (%s)", counts->rows[i].count, what, counts->rows[i].text);
}

static void print_own(void)
{
    char tiers[WHY_SIZE] = "";
    for (size_t i = 0; i < MOST_KINDS && summary.tiers.rows[i].count; i++)
        snprintf(tiers + strlen(tiers), sizeof tiers - strlen(tiers), "%s%zu %.16s",
                 i ? ", " : " (", summary.tiers.rows[i].count, summary.tiers.rows[i].text);
    bool said = tally_say(summary.owner, "%zu served%s%s, which saved %.2f s", summary.tiers.total,
                          tiers, *tiers ? ")" : "", (double)summary.saved_us / 1e6);
    print_reasons(&summary.reasons, "not served");
    print_reasons(&summary.no_pch, "with no precompiled header");

    struct tally *tally = summary.tally;
    if (said && tally && tally_is_heard(tally)) {
        tally->has_lines = true;
        tally->nvrtc.served -= summary.tiers.total;
        tally->nvrtc.run -= summary.reasons.total;
        tally->nvrtc.saved_us -= summary.saved_us;
    }
}

/* The reporter would print a moment after the job's end. It prints before if the job waits for it.
 */
static void await_reporter(void)
{
    const struct tally *tally = is_on("CUPJ_SUMMARY") ? tally_open() : NULL;
    if (tally && tally->job == getpid() && tally->reporter.pid > 0)
        tally_ring(tally);
}

void report_summary(void)
{
    if (!libc_is_ours())
        return;
    if (summary.owner && summary.owner == getpid()) {
        print_own();
        summary.owner = 0;
    }
    await_reporter();
}
