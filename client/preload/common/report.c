#include "client/preload/common/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/base/libc.h"
#include "client/preload/common/loader.h"
#include "util/text.h"

enum {
    MOST_TEXTS = 8
};

/* Counts by text. The last row takes all that find no room. */
struct counts {
    struct {
        char text[WHY_SIZE];
        size_t count;
    } rows[MOST_TEXTS];
};

static struct {
    pid_t owner; /* a child of fork() starts from nothing */
    struct counts tiers, reasons, no_pch;
    struct kind_tally own;
    /* The job's, which has those counts too until they are printed; or NULL. */
    struct kind_tally *shared;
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

bool report_is_skipped(const char *kind)
{
    const char *list = secure_getenv("CUPJ_SKIP");
    for (size_t size; list && *list; list += size + (list[size] != '\0')) {
        size = strcspn(list, ", ");
        if (bytes_equal((struct bytes){list, size}, bytes_of(kind)))
            return true;
    }
    return false;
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

/* `use` may be NULL. */
static void count(struct counts *counts, const char *text, const struct use *use)
{
    if (!libc_is_ours() || !is_on("CUPJ_SUMMARY"))
        return;
    char cut[WHY_SIZE];
    text_copy_plain(cut, sizeof cut, text);
    lock();
    if (summary.owner != getpid())
        memset(&summary, 0, sizeof summary);
    summary.owner = getpid();
    size_t i = 0;
    while (i < MOST_TEXTS - 1 && counts->rows[i].count && strcmp(counts->rows[i].text, cut) != 0)
        i++;
    snprintf(counts->rows[i].text, WHY_SIZE, "%s", i < MOST_TEXTS - 1 ? cut : "other reasons");
    counts->rows[i].count++;
    if (use) {
        tally_add(&summary.own, use);
        if (tally_open())
            tally_add(summary.shared = tally_kind(tally_open(), use->kind), use);
    }
    unlock();
}

void report_served(const char *name, const char *tier, double saved_ms)
{
    if (is_on("CUPJ_DEBUG"))
        report_line("%s: by the daemon (%s)", name, tier);
    count(&summary.tiers, tier, &(struct use){"nvrtc", tier, .saved_ms = saved_ms});
}

void report_no_pch(const char *name, const char *why)
{
    if (is_on("CUPJ_DEBUG"))
        report_line("%s: no precompiled header (%s)", name, why);
    count(&summary.no_pch, why, NULL);
}

void report_opening(struct use use, unsigned resumed, const char *source)
{
    if (is_on("CUPJ_DEBUG"))
        report_line("%s: %u of nvcc's programs skipped its opening%s%s%s", source, resumed,
                    use.not_kept ? " (" : "", use.not_kept ? use.not_kept : "",
                    use.not_kept ? ")" : "");
}

void report_not_served(const char *name, const char *where, const char *why)
{
    if (is_on("CUPJ_DEBUG") || report_is_required())
        report_line("%s: %s (%s)", name, where, why);
    count(&summary.reasons, why, &(struct use){.kind = "nvrtc"});
}

void report_tool(struct use use, const char *source)
{
    source = source ? source : "?";
    if (is_on("CUPJ_DEBUG") && use.tier)
        report_line("%s %s: by the daemon (%s)", use.kind, source, use.tier);
    else if (is_on("CUPJ_DEBUG") && use.not_kept)
        report_line("%s %s: in this process (not kept: %s)", use.kind, source, use.not_kept);
    else if (is_on("CUPJ_DEBUG"))
        report_line("%s %s: in this process (miss)", use.kind, source);
    if (is_on("CUPJ_SUMMARY") && !tally_open()) {
        struct kind_tally own = {0};
        tally_add(&own, &use);
        tally_say_kind(getpid(), use.kind, &own);
    }
}

static void print_reasons(const struct counts *counts, const char *what)
{
    for (size_t i = 0; i < MOST_TEXTS && counts->rows[i].count; i++)
        tally_say(summary.owner, "%zu %s (%s)", counts->rows[i].count, what, counts->rows[i].text);
}

static void print_own(void)
{
    char tiers[WHY_SIZE] = "";
    for (size_t i = 0; i < MOST_TEXTS && summary.tiers.rows[i].count; i++)
        snprintf(tiers + strlen(tiers), sizeof tiers - strlen(tiers), "%s%zu %.16s",
                 i ? ", " : " (", summary.tiers.rows[i].count, summary.tiers.rows[i].text);
    bool said = tally_say(summary.owner, "%zu served%s%s, which saved %.2f s", summary.own.served,
                          tiers, *tiers ? ")" : "", (double)summary.own.saved_us / 1e6);
    print_reasons(&summary.reasons, "not served");
    print_reasons(&summary.no_pch, "with no precompiled header");

    if (said && summary.shared && tally_is_heard(tally_open())) {
        tally_open()->has_lines = true;
        summary.shared->served -= summary.own.served;
        summary.shared->run -= summary.own.run;
        summary.shared->saved_us -= summary.own.saved_us;
    }
}

void report_summary(void)
{
    if (!libc_is_ours())
        return;
    if (summary.owner && summary.owner == getpid()) {
        print_own();
        summary.owner = 0;
    }
    /* The reporter would print a moment after the job's end. It prints before if the job waits. */
    const struct tally *tally = is_on("CUPJ_SUMMARY") ? tally_open() : NULL;
    if (tally && tally->job == getpid() && tally->reporter.pid > 0)
        tally_ring(tally);
}
