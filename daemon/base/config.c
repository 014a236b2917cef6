#include "daemon/base/config.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "proto/protocol.h"
#include "util/flags.h"
#include "util/machine.h"

enum {
    EXIT_USAGE = 2,
    MOST_WORKERS = 1024,
    PRIVATE_IDLE_MS = 600 * 1000
};

/* Each takes a flag's text and its destination, and returns NULL or what it expected. */
typedef const char *value_parser(const char *text, void *out);

static const char *parse_text(const char *text, void *out)
{
    *(const char **)out = text;
    return *text ? NULL : "a value";
}

static const char *parse_toolkit(const char *text, void *out)
{
    struct arena *arena = OWNER(out, struct config, toolkits)->arena;
    char *cwd = text[0] == '/' ? NULL : getcwd(NULL, 0);
    strings_add(out, arena, cwd ? arena_printf(arena, "%s/%s", cwd, text) : text);
    free(cwd);
    return *text ? NULL : "a folder";
}

static const char *parse_workers(const char *text, void *out)
{
    char *end;
    unsigned long count = strtoul(text, &end, 10);
    *(unsigned *)out = (unsigned)count;
    return *end || count < 1 || count > MOST_WORKERS ? "a number from 1 to 1024" : NULL;
}

static const char *parse_port(const char *text, void *out)
{
    char *end;
    unsigned long port = strtoul(text, &end, 10);
    *(uint16_t *)out = (uint16_t)port;
    return *end || port < 1 || port > UINT16_MAX ? "a port from 1 to 65535" : NULL;
}

static const char *parse_seconds(const char *text, void *out)
{
    char *end;
    double seconds = strtod(text, &end);
    if ((*end && strcmp(end, "s") != 0) || !(seconds >= 0.001 && seconds <= 1e9))
        return "a number of seconds above 0";
    *(uint64_t *)out = (uint64_t)(seconds * 1000);
    return NULL;
}

static const char *parse_size(const char *text, void *out)
{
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

static const char *parse_gpu(const char *text, void *out)
{
    int mode = word_find((word_list){"auto", "hold", "off", NULL}, text);
    *(enum gpu_mode *)out = mode < 0 ? GPU_AUTO : (enum gpu_mode)mode;
    return mode < 0 ? "auto, hold or off" : NULL;
}

static const char *parse_on_off(const char *text, void *out)
{
    int on = word_find((word_list){"off", "on", NULL}, text);
    *(bool *)out = on > 0;
    return on < 0 ? "on or off" : NULL;
}

#define AT(field) offsetof(struct config, field)

static const struct setting {
    struct flag flag;    /* first, so that a flag leads back to its row */
    value_parser *parse; /* NULL for a switch */
    size_t offset;
} settings[] = {
    /* clang-format off */
    {{"--socket", "PATH", "listen here (" SYSTEM_SOCKET ")"}, parse_text, AT(socket)},
    {{"--toolkit", "DIR", "a toolkit, conda or pip layout; repeatable"},
     parse_toolkit, AT(toolkits)},
    {{"--user-toolkits", "on|off", "let clients bring their own NVRTC (on)"},
     parse_on_off, AT(user_toolkits)},
    {{"--user-toolkit-size", "SIZE", "those, in memory (1/8 of memory, to 4G)"},
     parse_size, AT(user_toolkit_size)},
    {{"--user-toolkit-idle", "SECONDS", "how long one stays unused (a day)"},
     parse_seconds, AT(user_toolkit_idle_ms)},
    {{"--program-results", "on|off", "keep the results that clients make (on)"},
     parse_on_off, AT(program_results)},
    {{"--workers", "N", "jobs at once (a core and 2 GiB each)"}, parse_workers, AT(workers)},
    {{"--job-timeout", "SECONDS", "a job's time (600)"}, parse_seconds, AT(job_timeout_ms)},
    {{"--job-memory", "SIZE", "a job's resident memory (1/2 of memory, to 8G)"},
     parse_size, AT(job_memory)},
    {{"--memory-size", "SIZE", "the cache in memory (1/8 of memory, to 256M)"},
     parse_size, AT(memory_size)},
    {{"--cache-dir", "DIR", "keep a cache on disk here (none)"}, parse_text, AT(cache_dir)},
    {{"--cache-size", "SIZE", "the cache on disk (4G)"}, parse_size, AT(cache_size)},
    {{"--pch-size", "SIZE", "precompiled headers (1/8 of memory, to 4G)"},
     parse_size, AT(pch_size)},
    {{"--gpu", "auto|hold|off", "contexts when needed, always or never (auto)"},
     parse_gpu, AT(gpu)},
    {{"--share-users", NULL, "one cache for all users, who must trust each other"},
     NULL, AT(share_users)},
    {{"--remote", "redis://HOST:PORT", "a fleet cache; rediss:// for TLS"}, parse_text, AT(remote)},
    {{"--remote-key", "FILE", "the secret that signs its entries"}, parse_text, AT(remote_key)},
    {{"--remote-password", "FILE", "its password"}, parse_text, AT(remote_password)},
    {{"--remote-ca", "FILE", "certificates to trust for it (the system's)"},
     parse_text, AT(remote_ca)},
    {{"--remote-cert", "FILE", "a client certificate for it (none)"}, parse_text, AT(remote_cert)},
    {{"--remote-cert-key", "FILE", "that certificate's key (in its file)"},
     parse_text, AT(remote_cert_key)},
    {{"--metrics", "PORT", "serve /metrics over HTTP (no)"}, parse_port, AT(metrics_port)},
    {{"--private", NULL, "let the owner add an NVRTC, and exit when idle"}, NULL, AT(private)},
    {{"--idle-exit", "SECONDS", "exit after so long with no connection"},
     parse_seconds, AT(idle_exit_ms)},
    /* clang-format on */
};

static _Noreturn void print_help(void)
{
    puts("Usage: cupjd [FLAG...]\n\nThe CUDA JIT service. It runs in the foreground and logs to "
         "stderr.\nDefaults are in parentheses.\n");
    for (size_t i = 0; i < COUNT(settings); i++) {
        const struct flag *flag = &settings[i].flag;
        printf("  %s %-*s %s\n", flag->name, 26 - (int)strlen(flag->name),
               flag->value ? flag->value : "", flag->help);
    }
    exit(0);
}

/* Returns only with the flag of a setting. */
static struct argument take_setting(char ***words)
{
    static const struct flag help = {.name = "--help"}, version = {.name = "--version"};
    struct flag_set known = {{&help, &version}, 2};
    for (size_t i = 0; i < COUNT(settings); i++)
        flag_set_add(&known, &settings[i].flag);

    struct argument taken = flag_set_take(&known, words);
    if (!taken.flag) {
        log_error("unknown flag %.*s; see cupjd --help", (int)strcspn(**words, "="), **words);
        exit(EXIT_USAGE);
    }
    if (taken.flag == &help)
        print_help();
    if (taken.flag == &version) {
        puts("cupjd " CUPJ_VERSION);
        exit(0);
    }
    return taken;
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* A job that may pass the service's own memory limit would make it thrash, and never be ended. */
static void set_defaults(struct config *config)
{
    size_t memory = machine_memory();
    size_t workers = least(memory / (2 * GIB), machine_cores());
    *config = (struct config){.socket = SYSTEM_SOCKET,
                              .workers = workers ? (unsigned)workers : 1,
                              .job_timeout_ms = 600 * 1000UL,
                              .job_memory = least(memory / 2, 8 * GIB),
                              .memory_size = least(memory / 8, 256 * MIB),
                              .cache_size = 4 * GIB,
                              .pch_size = least(memory / 8, 4 * GIB),
                              .user_toolkits = true,
                              .program_results = true,
                              .user_toolkit_size = least(memory / 8, 4 * GIB),
                              .user_toolkit_idle_ms = 24 * 3600 * 1000UL};
}

void config_parse(struct config *config, char **arguments, struct arena *arena)
{
    set_defaults(config);
    config->arena = arena;
    const char *needs_remote = NULL;
    while (*arguments) {
        struct argument taken = take_setting(&arguments);
        const struct setting *setting = (const struct setting *)taken.flag;
        void *out = (char *)config + setting->offset;
        if (text_starts_with(taken.flag->name, "--remote-"))
            needs_remote = taken.flag->name;
        if (!setting->parse) {
            *(bool *)out = true;
            continue;
        }
        const char *expected = setting->parse(taken.value, out);
        if (expected) {
            log_error("%s takes %s, not '%s'", taken.flag->name, expected, taken.value);
            exit(EXIT_USAGE);
        }
    }
    if (needs_remote && !config->remote) {
        log_error("%s needs --remote", needs_remote);
        exit(EXIT_USAGE);
    }
    if (config->private && !config->idle_exit_ms)
        config->idle_exit_ms = PRIVATE_IDLE_MS;
}
