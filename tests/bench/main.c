/* cupj-bench: measures cupj and a baseline in turn, round after round, and prints the ratios. */
#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/job.h"
#include "tests/bench/rows.h"
#include "tests/bench/system.h"

/* Prints a Markdown table on standard output. */

/* Medians over the rounds. A ratio is of one round's two figures. */
struct summary {
    double cupj, baseline, pch;
    double ratio, lowest, highest;
};

struct text {
    char data[32];
};

static const struct {
    struct {
        double size;
        const char *suffix;
    } scales[3]; /* the largest first */
} units[] = {
    [UNIT_SECONDS] = {{{1, " s"}, {1e-3, " ms"}, {1e-6, " µs"}}},
    [UNIT_PER_SECOND] = {{{1e6, "M/s"}, {1e3, "k/s"}, {1, "/s"}}},
    [UNIT_BYTES] = {{{1e9, " GB"}, {1e6, " MB"}, {1e3, " kB"}}},
};

/* Three digits, and no exponent. */
static struct text number_text(double number, const char *suffix)
{
    struct text text;
    snprintf(text.data, sizeof text.data, number < 999 ? "%.3g%s" : "%.0f%s", number, suffix);
    return text;
}

static struct text figure_text(double figure, enum unit unit)
{
    size_t i = 0;
    while (i + 1 < COUNT(units[unit].scales) && figure < units[unit].scales[i].size)
        i++;
    return number_text(figure / units[unit].scales[i].size, units[unit].scales[i].suffix);
}

/* A row with an upper bound shows cupj's cost, and any other its speed. */
static bool shows_cost(const struct row *row)
{
    return row->target.cost || row->target.most || row->target.excess;
}

static struct summary summarise(const struct row *row, const struct trial *trial)
{
    double cupj[MOST_ROUNDS], baseline[MOST_ROUNDS], pch[MOST_ROUNDS], ratios[MOST_ROUNDS];
    bool inverted = !shows_cost(row) && row->unit == UNIT_SECONDS;
    size_t count = trial->rounds;
    for (size_t i = 0; i < count; i++) {
        cupj[i] = trial->samples[i].cupj;
        baseline[i] = trial->samples[i].baseline;
        pch[i] = trial->samples[i].pch;
        ratios[i] = inverted ? baseline[i] / cupj[i] : cupj[i] / baseline[i];
    }
    return (struct summary){
        .cupj = quantile(cupj, count, 0.5),
        .baseline = quantile(baseline, count, 0.5),
        .pch = quantile(pch, count, 0.5),
        .ratio = quantile(ratios, count, 0.5),
        .lowest = quantile(ratios, count, 0),
        .highest = quantile(ratios, count, 1),
    };
}

/* Words the target into `text`, and returns whether it is met: "yes", "no", or "" if there is none.
 */
static const char *judge(const struct row *row, const struct summary *summary, struct buffer *text)
{
    const struct target *target = &row->target;
    const struct {
        double bound;
        const char *words;
        bool is_ratio, holds;
    } bounds[] = {
        {target->speed, "at least ", true, summary->ratio >= target->speed},
        {target->cost, "at most ", true, summary->ratio <= target->cost},
        {target->least, "at least ", false, summary->cupj >= target->least},
        {target->most, "at most ", false, summary->cupj <= target->most},
        {target->excess, "at most +", false, summary->cupj - summary->baseline <= target->excess},
    };
    bool met = false;
    for (size_t i = 0; i < COUNT(bounds); i++) {
        if (!bounds[i].bound)
            continue;
        struct text bound = bounds[i].is_ratio ? number_text(bounds[i].bound, "x")
                                               : figure_text(bounds[i].bound, row->unit);
        buffer_printf(text, "%s%s%s", text->size ? ", or " : "", bounds[i].words, bound.data);
        met |= bounds[i].holds;
    }
    return !text->size ? "" : met ? "yes" : "no";
}

static void report_heading(const struct daemon *daemon, size_t cores, size_t threads, size_t rounds)
{
    char *model = file_field("/proc/cpuinfo", "model name");
    const char *driver = json_text(json_member(daemon->ping, "driver"), "version");
    char *setting = format_text("%s, %zu cores; %s%s; NVRTC %s; %zu threads, %zu rounds",
                                model ? model : "Unknown CPU", cores,
                                *driver ? "GPU driver for CUDA " : "no GPU driver", driver,
                                json_text(daemon->toolkit, "version"), threads, rounds);
    printf("%s\n\n"
           "| Row | Case | cupj | Baseline | NVRTC `-pch` | Ratio (min to max) | Target | Met |\n"
           "|---|---|---|---|---|---|---|---|\n",
           setting);
    free(setting);
    free(model);
}

static void report_row(const struct row *row, const struct trial *trial)
{
    printf("| `%s` | %s | ", row->id, row->title);
    if (trial->skipped) {
        printf("skipped: %s | | | | | |\n", trial->skipped);
        return;
    }
    struct summary summary = summarise(row, trial);
    struct buffer target = {0};
    const char *met = judge(row, &summary, &target);
    const char *kind = shows_cost(row) ? "cost" : "speed";

    printf("%s | %s, %s | %s | ", figure_text(summary.cupj, row->unit).data,
           figure_text(summary.baseline, row->unit).data, row->baseline,
           summary.pch ? figure_text(summary.pch, row->unit).data : "");
    printf("%s the %s (%s to %s) | %s | %s |\n", number_text(summary.ratio, "x").data, kind,
           number_text(summary.lowest, "").data, number_text(summary.highest, "").data,
           buffer_text(&target), met);
    buffer_free(&target);
}

enum {
    DEFAULT_ROUNDS = 3,
    DEFAULT_MOST_THREADS = 16
};

struct settings {
    size_t cores, threads, rounds;
    char **names; /* ends with NULL */
};

static _Noreturn void print_help(void)
{
    printf(
        "Usage: cupj-bench [--rounds N] [--threads N] [ROW...]\n\n"
        "Measures cupj beside its baselines, on daemons of its own. The defaults are %d rounds,\n"
        "a thread for each core up to %d, and all rows. A row's first word selects its group.\n\n",
        DEFAULT_ROUNDS, DEFAULT_MOST_THREADS);
    for (size_t i = 0; i < row_count; i++)
        printf("  %-14s %s; against %s\n", rows[i].id, rows[i].title, rows[i].baseline);
    exit(EXIT_SUCCESS);
}

static size_t count_cores(void)
{
    cpu_set_t set;
    require(sched_getaffinity(0, sizeof set, &set) == 0, "sched_getaffinity");
    return CPU_COUNT(&set);
}

static size_t parse_count(const char *flag, const char *text, size_t most)
{
    char *end;
    size_t count = strtoul(text, &end, 10);
    if (*end || count < 1 || count > most)
        fail("%s takes a number from 1 to %zu", flag, most);
    return count;
}

static bool names_row(const char *name, const struct row *row)
{
    size_t length = strlen(name);
    return text_starts_with(row->id, name) && (!row->id[length] || row->id[length] == '-');
}

static void check_name(const char *name)
{
    for (size_t i = 0; i < row_count; i++)
        if (names_row(name, &rows[i]))
            return;
    fail("there is no row %s; see cupj-bench --help", name);
}

static bool is_selected(const struct settings *settings, const struct row *row)
{
    for (char **name = settings->names; *name; name++)
        if (names_row(*name, row))
            return true;
    return !settings->names[0];
}

static struct settings parse_arguments(int count, char **arguments)
{
    static const struct option options[] = {{"rounds", required_argument, NULL, 'r'},
                                            {"threads", required_argument, NULL, 't'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct settings settings = {.cores = count_cores(), .rounds = DEFAULT_ROUNDS};
    settings.threads =
        settings.cores < DEFAULT_MOST_THREADS ? settings.cores : DEFAULT_MOST_THREADS;
    for (int option; (option = getopt_long(count, arguments, "h", options, NULL)) != -1;) {
        if (option == 'r')
            settings.rounds = parse_count("--rounds", optarg, MOST_ROUNDS);
        else if (option == 't')
            settings.threads = parse_count("--threads", optarg, MOST_THREADS);
        else if (option == 'h')
            print_help();
        else
            fail("see cupj-bench --help");
    }
    settings.names = arguments + optind;
    for (char **name = settings.names; *name; name++)
        check_name(*name);
    return settings;
}

static void run_row(const struct settings *settings, const struct row *row)
{
    struct daemon daemon = daemon_start(row->daemon_flag);
    struct trial trial = {.job = {.daemon = &daemon, .kernel = row->kernel},
                          .rounds = settings->rounds,
                          .threads = settings->threads};
    job_warm_up(&daemon);
    row->measure(&trial);
    report_row(row, &trial);
    require(fflush(NULL) == 0, "writing the results");
    daemon_stop(&daemon);
}

int main(int count, char **arguments)
{
    struct settings settings = parse_arguments(count, arguments);
    scratch_enter();

    struct daemon daemon = daemon_start(NULL);
    report_heading(&daemon, settings.cores, settings.threads, settings.rounds);
    nvidia_cache_start(&daemon);
    daemon_stop(&daemon);

    for (size_t i = 0; i < row_count; i++)
        if (is_selected(&settings, &rows[i]))
            run_row(&settings, &rows[i]);
    return EXIT_SUCCESS;
}
