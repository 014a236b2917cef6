/* cupj-bench: measures cupj and a baseline in turn, round after round, and prints the ratios. */
#include <getopt.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/nvidia_cache.h"
#include "tests/bench/report.h"
#include "tests/bench/system.h"
#include "tests/bench/timing.h"

enum {
    DEFAULT_ROUNDS = 3,
    DEFAULT_MOST_THREADS = 16
};

struct settings {
    size_t cores, threads, rounds;
    FILE *tsv;
    char **names; /* ends with NULL */
};

static _Noreturn void print_help(void)
{
    printf(
        "Usage: cupj-bench [--rounds N] [--threads N] [--tsv FILE] [ROW...]\n\n"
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
                                            {"tsv", required_argument, NULL, 'o'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct settings settings = {.cores = count_cores(), .rounds = DEFAULT_ROUNDS};
    settings.threads =
        settings.cores < DEFAULT_MOST_THREADS ? settings.cores : DEFAULT_MOST_THREADS;
    const char *tsv = NULL;
    for (int option; (option = getopt_long(count, arguments, "h", options, NULL)) != -1;) {
        if (option == 'r')
            settings.rounds = parse_count("--rounds", optarg, MOST_ROUNDS);
        else if (option == 't')
            settings.threads = parse_count("--threads", optarg, MOST_THREADS);
        else if (option == 'o')
            tsv = optarg;
        else if (option == 'h')
            print_help();
        else
            fail("see cupj-bench --help");
    }
    settings.names = arguments + optind;
    for (char **name = settings.names; *name; name++)
        check_name(*name);
    if (tsv) {
        settings.tsv = fopen(tsv, "we");
        require(settings.tsv, tsv);
    }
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
    report_row(settings->tsv, row, &trial);
    require(fflush(NULL) == 0, "writing the results");
    daemon_stop(&daemon);
}

int main(int count, char **arguments)
{
    struct settings settings = parse_arguments(count, arguments);
    scratch_enter();

    struct daemon daemon = daemon_start(NULL);
    report_heading(settings.tsv, &daemon, settings.cores, settings.threads, settings.rounds);
    nvidia_cache_start(&daemon);
    daemon_stop(&daemon);

    for (size_t i = 0; i < row_count; i++)
        if (is_selected(&settings, &rows[i]))
            run_row(&settings, &rows[i]);
    return EXIT_SUCCESS;
}
