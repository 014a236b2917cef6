#include "daemon/base/config.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/base/machine.h"
#include "proto/protocol.h"

enum {
    EXIT_USAGE = 2,
    MOST_WORKERS = 1024,
    PRIVATE_IDLE_MS = 600 * 1000
};

/* Each takes a flag's text and its destination, and returns NULL or what it expected. */
typedef const char *value_parser(const char *text, void *out, struct arena *arena);

static const char *parse_text(const char *text, void *out, struct arena *arena)
{
    (void)arena;
    *(const char **)out = text;
    return *text ? NULL : "a value";
}

static const char *parse_toolkit(const char *text, void *out, struct arena *arena)
{
    char *cwd = text[0] == '/' ? NULL : getcwd(NULL, 0);
    strings_add(out, arena, cwd ? arena_printf(arena, "%s/%s", cwd, text) : text);
    free(cwd);
    return *text ? NULL : "a folder";
}

static const char *parse_workers(const char *text, void *out, struct arena *arena)
{
    (void)arena;
    char *end;
    unsigned long count = strtoul(text, &end, 10);
    *(unsigned *)out = (unsigned)count;
    return *end || count < 1 || count > MOST_WORKERS ? "a number from 1 to 1024" : NULL;
}

static const char *parse_seconds(const char *text, void *out, struct arena *arena)
{
    (void)arena;
    char *end;
    double seconds = strtod(text, &end);
    if ((*end && strcmp(end, "s") != 0) || !(seconds >= 0.001 && seconds <= 1e9))
        return "a number of seconds above 0";
    *(uint64_t *)out = (uint64_t)(seconds * 1000);
    return NULL;
}

static const char *parse_size(const char *text, void *out, struct arena *arena)
{
    (void)arena;
    static const char units[] = "KMGT";
    char *end;
    double size = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        size *= (double)(KIB << 10 * (unit - units));
        end += end[1] == 'i' ? 2 : 1;
    }
    if (end == text || (*end && strcasecmp(end, "B") != 0) || !(size >= 0 && size <= 0x1p60))
        return "a size such as 512M or 8G";
    *(size_t *)out = (size_t)size;
    return NULL;
}

static const char *parse_gpu(const char *text, void *out, struct arena *arena)
{
    (void)arena;
    int mode = word_find((word_list){"auto", "hold", "off", NULL}, text);
    *(enum gpu_mode *)out = mode < 0 ? GPU_AUTO : (enum gpu_mode)mode;
    return mode < 0 ? "auto, hold or off" : NULL;
}

#define AT(field) offsetof(struct config, field)

static const struct flag {
    const char *name, *value; /* no value: a switch */
    value_parser *parse;
    size_t offset;
    const char *help;
} flags[] = {
    /* clang-format off */
    {"--socket", "PATH", parse_text, AT(socket), "listen here (" SYSTEM_SOCKET ")"},
    {"--toolkit", "DIR", parse_toolkit, AT(toolkits), "a toolkit, conda or pip layout; repeatable"},
    {"--workers", "N", parse_workers, AT(workers), "jobs at once (a core and 2 GiB each)"},
    {"--job-timeout", "SECONDS", parse_seconds, AT(job_timeout_ms), "a job's time (600)"},
    {"--job-memory", "SIZE", parse_size, AT(job_memory), "a job's resident memory (8G)"},
    {"--memory-size", "SIZE", parse_size, AT(memory_size), "the cache in memory (256M)"},
    {"--cache-dir", "DIR", parse_text, AT(cache_dir), "keep a cache on disk here (none)"},
    {"--cache-size", "SIZE", parse_size, AT(cache_size), "the cache on disk (4G)"},
    {"--pch-size", "SIZE", parse_size, AT(pch_size), "precompiled headers (1/8 of memory, to 4G)"},
    {"--gpu", "auto|hold|off", parse_gpu, AT(gpu), "contexts when needed, always or never (auto)"},
    {"--share-users", NULL, NULL, AT(share_users), "one cache for all users, who must trust each other"},
    {"--remote", "redis://HOST:PORT", parse_text, AT(remote), "a fleet cache; rediss:// for TLS"},
    {"--remote-key", "FILE", parse_text, AT(remote_key), "the secret that signs its entries"},
    {"--remote-password", "FILE", parse_text, AT(remote_password), "its password"},
    {"--remote-ca", "FILE", parse_text, AT(remote_ca), "certificates to trust for it (the system's)"},
    {"--private", NULL, NULL, AT(private), "let the owner add an NVRTC, and exit when idle"},
    {"--idle-exit", "SECONDS", parse_seconds, AT(idle_exit_ms), "exit after so long with no connection"},
    /* clang-format on */
};

static _Noreturn void print_help(void)
{
    puts("Usage: cupjd [FLAG...]\n\nThe CUDA JIT service. It runs in the foreground and logs to "
         "stderr.\nDefaults are in parentheses.\n");
    for (size_t i = 0; i < COUNT(flags); i++)
        printf("  %s %-*s %s\n", flags[i].name, 26 - (int)strlen(flags[i].name),
               flags[i].value ? flags[i].value : "", flags[i].help);
    exit(0);
}

static const struct flag *find_flag(const char *argument)
{
    if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0)
        print_help();
    if (strcmp(argument, "--version") == 0) {
        puts("cupjd " CUPJ_VERSION);
        exit(0);
    }
    struct bytes name = {argument, strcspn(argument, "=")};
    for (size_t i = 0; i < COUNT(flags); i++)
        if (bytes_equal(name, bytes_of(flags[i].name)) && (flags[i].value || !argument[name.size]))
            return &flags[i];
    log_line("unknown flag %.*s; see cupjd --help", (int)name.size, argument);
    exit(EXIT_USAGE);
}

static void set_defaults(struct config *config)
{
    size_t memory = machine_memory();
    size_t workers = memory / (2 * GIB) < machine_cores() ? memory / (2 * GIB) : machine_cores();
    *config = (struct config){.socket = SYSTEM_SOCKET,
                              .workers = workers ? (unsigned)workers : 1,
                              .job_timeout_ms = 600 * 1000UL,
                              .job_memory = 8 * GIB,
                              .memory_size = 256 * MIB,
                              .cache_size = 4 * GIB,
                              .pch_size = memory / 8 < 4 * GIB ? memory / 8 : 4 * GIB};
}

void config_parse(struct config *config, char **arguments, struct arena *arena)
{
    set_defaults(config);
    config->arena = arena;
    while (*arguments) {
        const struct flag *flag = find_flag(*arguments);
        const char *equals = strchr(*arguments++, '=');
        void *out = (char *)config + flag->offset;
        if (!flag->value) {
            *(bool *)out = true;
            continue;
        }
        const char *text = equals ? equals + 1 : *arguments ? *arguments++ : "";
        const char *expected = flag->parse(text, out, arena);
        if (expected) {
            log_line("%s takes %s, not '%s'", flag->name, expected, text);
            exit(EXIT_USAGE);
        }
    }
    if (!config->remote && (config->remote_key || config->remote_password || config->remote_ca)) {
        log_line("--remote-key, --remote-password and --remote-ca need --remote");
        exit(EXIT_USAGE);
    }
    if (config->private && !config->idle_exit_ms)
        config->idle_exit_ms = PRIVATE_IDLE_MS;
}
