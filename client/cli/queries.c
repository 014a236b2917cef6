/* The subcommands that show what the daemon says: devices, inspect and stats. */
#include <string.h>
#include <unistd.h>

#include "client/cli/command.h"

enum {
    FLAG_JSON,
    FLAG_PROMETHEUS
};

static const struct flag flags[] = {
    [FLAG_JSON] = {"--json", NULL, "print the reply"},
    {0},
};

static void show_device(const cJSON *device)
{
    print(stdout, "%s, %s\n", json_text(device, "name"), json_text(device, "arch"));
    print(stdout, "  uuid     %s\n", json_text(device, "uuid"));
    print(stdout, "  size     %s, %.0f multiprocessors\n",
          quantity_of_bytes(json_number(device, "memory_bytes")).text,
          json_number(device, "multiprocessors"));
    print(stdout, "  a block  %.0f threads, %.0f registers, %s shared\n",
          json_number(device, "max_threads_per_block"),
          json_number(device, "max_registers_per_block"),
          quantity_of_bytes(json_number(device, "max_shared_bytes_per_block")).text);
    print(stdout, "  context  %s%s\n", json_text(device, "context"),
          cJSON_IsTrue(json_member(device, "exclusive")) ? " (exclusive-process mode)" : "");
}

static void show_devices(const cupj_result *reply)
{
    const cJSON *devices = json_member(result_reply(reply), "devices"), *device;
    cJSON_ArrayForEach (device, devices)
        show_device(device);
    if (cJSON_GetArraySize(devices) == 0)
        print(stdout, "no GPU: %s\n", json_text(result_reply(reply), "problem"));
}

static enum exit_status run_devices(struct session *session, const struct arguments *arguments)
{
    cupj_result *reply = session_ask(session, "devices");
    return reply_finish(reply, arguments_value(arguments, &flags[FLAG_JSON]), show_devices);
}

const struct command devices_command = {
    .name = "devices",
    .summary = "list the daemon's GPUs",
    .flags = flags,
    .run = run_devices,
};

static void show_images(const cupj_result *reply)
{
    const cJSON *images = json_member(result_reply(reply), "images"), *image;
    size_t index = 0;
    print(stdout, "%s\n", json_text(result_reply(reply), "type"));
    cJSON_ArrayForEach (image, images) {
        const char *version = json_text(image, "version");
        print(stdout, "%s %s%s%s%s%s\n", json_text(image, "arch"), json_text(image, "type"),
              version[0] ? ", version " : "", version,
              cJSON_IsTrue(json_member(image, "relocatable")) ? ", relocatable" : "",
              cJSON_IsTrue(json_member(image, "compressed")) ? ", compressed" : "");
        print_kernels(stdout, reply, index++);
    }
}

static enum exit_status run_inspect(struct session *session, const struct arguments *arguments)
{
    const char *path = arguments->operands[0];
    struct buffer contents = {0};
    enum exit_status status = EXIT_USAGE;
    if (strcmp(path, "-") == 0 ? buffer_read(&contents, STDIN_FILENO, LIMIT_REQUEST_BYTES)
                               : buffer_read_file(&contents, path, LIMIT_REQUEST_BYTES)) {
        cupj_result *reply = session_call(session, "inspect", "data", buffer_bytes(&contents));
        status = reply_finish(reply, arguments_value(arguments, &flags[FLAG_JSON]), show_images);
    } else {
        complain("cannot read %s: %m", path);
    }
    buffer_free(&contents);
    return status;
}

const struct command inspect_command = {
    .name = "inspect",
    .summary = "list the architectures and kernels of an image",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .flags = flags,
    .run = run_inspect,
};

static const struct flag stats_flags[] = {
    [FLAG_JSON] = {"--json", NULL, "print the reply"},
    [FLAG_PROMETHEUS] = {"--prometheus", NULL, "print metrics for node_exporter's text collector"},
    {0},
};

static void show_hit_rate(const cJSON *tiers)
{
    double total = 0;
    for (int tier = 0; tier < TIER_COUNT; tier++)
        total += json_number(tiers, tier_words[tier]);
    double misses = json_number(tiers, tier_words[TIER_MISS]);
    print(stdout, "hit rate      %.1f%% of builds\n",
          total > 0 ? 100 * (total - misses) / total : 0);
    for (int tier = 0; tier < TIER_COUNT; tier++) {
        double count = json_number(tiers, tier_words[tier]);
        if (count > 0)
            print(stdout, "  %-11s %.0f (%.1f%%)\n", tier_words[tier], count, 100 * count / total);
    }
}

static void show_programs(const cJSON *programs)
{
    const cJSON *program;
    cJSON_ArrayForEach (program, programs) {
        double total = 0, misses = json_number(program, tier_words[TIER_MISS]);
        for (int tier = 0; tier < TIER_COUNT; tier++)
            total += json_number(program, tier_words[tier]);
        if (total > 0)
            print(stdout, "%-13s %.0f served, %.0f run, of which %.0f not kept\n", program->string,
                  total - misses, misses, json_number(program, "not_kept"));
    }
}

static void show_store(const char *label, const cJSON *store)
{
    const char *state = json_text(store, "state");
    if (state[0] && strcmp(state, "ok") != 0)
        print(stdout, "%-13s %s\n", label, state);
    else if (store)
        print(stdout, "%-13s %s of %s, %.0f entries\n", label,
              quantity_of_bytes(json_number(store, "bytes")).text,
              quantity_of_bytes(json_number(store, "limit")).text, json_number(store, "entries"));
}

static void show_caches(const cJSON *stats)
{
    const cJSON *remote = json_member(stats, "remote"), *user = json_member(stats, "user");
    show_store("memory", json_member(stats, "memory"));
    print(stdout, "  yours       %s, %.0f entries\n",
          quantity_of_bytes(json_number(user, "bytes")).text, json_number(user, "entries"));
    show_store("disk", json_member(stats, "disk"));
    show_store("pch", json_member(stats, "pch"));
    show_store("user NVRTCs", json_member(stats, "user_toolkits"));
    const cJSON *toolkit;
    cJSON_ArrayForEach (toolkit, json_member(stats, "brought")) {
        const char *state = json_text(toolkit, "state");
        print_line(stdout, "  uid %-7.0f %s, %s", json_number(toolkit, "uid"),
                   strcmp(state, "ready") == 0 ? json_text(toolkit, "version") : state,
                   json_text(toolkit, "path"));
    }
    print(stdout, "remote        %s", json_text(remote, "state"));
    if (strcmp(json_text(remote, "state"), "off") != 0)
        print(stdout, "; %.0f uploads, %.0f waits for other nodes, %.0f rejected, %.0f errors",
              json_number(remote, "uploads"), json_number(remote, "waits"),
              json_number(remote, "rejected"), json_number(remote, "errors"));
    print(stdout, "\n");
}

static void show_text(const cupj_result *reply)
{
    const cJSON *stats = result_reply(reply), *workers = json_member(stats, "workers");
    print(stdout, "uptime        %s\n",
          quantity_of_time(1000 * json_number(stats, "uptime_seconds")).text);
    print(stdout, "connections   %.0f\n", json_number(stats, "connections"));
    print(stdout, "builds        %.0f, %.0f failed; %.0f compiles, %.0f links\n",
          json_number(stats, "requests"), json_number(stats, "failures"),
          json_number(stats, "compiles"), json_number(stats, "links"));
    show_hit_rate(json_member(stats, "cache"));
    show_programs(json_member(stats, "programs"));
    print(stdout, "time saved    %s of CPU time\n",
          quantity_of_time(json_number(stats, "saved_ms")).text);
    print(stdout, "queue         %.0f\n", json_number(stats, "queue"));
    print(stdout, "workers       %.0f of %.0f busy, %.0f idle, %.0f parked, %.0f died\n",
          json_number(workers, "busy"), json_number(workers, "slots"), json_number(workers, "idle"),
          json_number(workers, "parked"), json_number(stats, "worker_deaths"));
    show_caches(stats);
    print(stdout, "GPU contexts  %.0f\n", json_number(stats, "gpu_contexts"));

    const cJSON *jobs = json_member(stats, "jobs"), *job;
    cJSON_ArrayForEach (job, jobs)
        print_line(stdout, "running       %s, for %s", json_text(job, "name"),
                   quantity_of_time(1000 * json_number(job, "seconds")).text);
}

static void show_metrics(const cupj_result *reply)
{
    print(stdout, "%s", json_text(result_reply(reply), "text"));
}

static enum exit_status run_stats(struct session *session, const struct arguments *arguments)
{
    bool as_json = arguments_value(arguments, &stats_flags[FLAG_JSON]);
    bool as_metrics = arguments_value(arguments, &stats_flags[FLAG_PROMETHEUS]);
    if (as_json && as_metrics) {
        complain("give --json or --prometheus, not both");
        return EXIT_USAGE;
    }
    cupj_result *reply =
        session_call(session, "stats", as_metrics ? "format" : NULL, bytes_of("prometheus"));
    return reply_finish(reply, as_json, as_metrics ? show_metrics : show_text);
}

const struct command stats_command = {
    .name = "stats",
    .summary = "show the hit rate, the time saved, the queue and the caches",
    .flags = stats_flags,
    .run = run_stats,
};
