/* cupj-client doctor. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/base/child.h"
#include "client/base/clock.h"
#include "client/cli/command.h"
#include "client/cli/print.h"

/* What systemd says of cupjd's units. */

enum unit_scope {
    UNIT_SYSTEM,
    UNIT_USER
};

enum unit_state {
    UNIT_UNKNOWN, /* there is no systemd to ask */
    UNIT_ABSENT,
    UNIT_STOPPED,
    UNIT_LISTENING,
    UNIT_FAILED
};

struct unit {
    enum unit_state state;
    char cause[1024]; /* of a failure */
};

#define SYSTEMCTL_MS 5000

/* The unit's properties, a NAME=value to a line. Empty if systemctl could not be run. */
static struct buffer show(enum unit_scope scope, const char *name)
{
    const char *command[] = {"/usr/bin/env",
                             "systemctl",
                             scope == UNIT_USER ? "--user" : "--system",
                             "show",
                             "--property=LoadState,ActiveState,Result,ExecMainStatus,StatusText",
                             name,
                             NULL};
    struct buffer output = {0};
    if (!child_run(command, SYSTEMCTL_MS, &output))
        buffer_free(&output);
    return output;
}

/* Empty if there is none of that name. */
static struct bytes property(const struct buffer *properties, const char *name)
{
    for (struct bytes rest = buffer_bytes(properties); rest.size;) {
        struct bytes line = bytes_take_line(&rest), after = bytes_after(line, strlen(name));
        if (bytes_start_with(line, name) && bytes_start_with(after, "="))
            return bytes_after(after, 1);
    }
    return bytes_of("");
}

static bool has(const struct buffer *properties, const char *name, const char *value)
{
    return bytes_equal(property(properties, name), bytes_of(value));
}

/* The daemon leaves its own words in StatusText, if it got as far as that. */
static void explain(struct unit *unit, const char *name, const struct buffer *properties)
{
    struct bytes said = property(properties, "StatusText"), result = property(properties, "Result");
    struct bytes status = property(properties, "ExecMainStatus");
    struct buffer cause = {0};
    buffer_printf(&cause, "%s has failed: ", name);
    buffer_add_bytes(&cause, said.size ? said : result);
    if (!said.size && status.size)
        buffer_printf(&cause, ", with status %.*s", (int)status.size, status.data);
    unit->state = UNIT_FAILED;
    snprintf(unit->cause, sizeof unit->cause, "%s", buffer_text(&cause));
    buffer_free(&cause);
}

/* Each manager makes this folder. Without it, systemctl would only look for a bus to complain of.
 */
static bool has_manager(enum unit_scope scope)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/systemd", runtime ? runtime : "/dev/null");
    return access(scope == UNIT_USER ? folder : "/run/systemd/system", F_OK) == 0;
}

/* The socket and the service, taken as one. */
static struct unit unit_ask(enum unit_scope scope)
{
    struct unit unit = {UNIT_UNKNOWN, ""};
    if (!has_manager(scope))
        return unit;
    struct buffer socket = show(scope, "cupjd.socket"), service = show(scope, "cupjd.service");
    if (!property(&socket, "LoadState").size || !property(&service, "LoadState").size)
        unit.state = UNIT_UNKNOWN;
    else if (has(&socket, "LoadState", "not-found"))
        unit.state = UNIT_ABSENT;
    else if (has(&socket, "ActiveState", "inactive"))
        unit.state = UNIT_STOPPED;
    else if (!has(&service, "Result", "success"))
        explain(&unit, "cupjd.service", &service);
    else if (!has(&socket, "Result", "success"))
        explain(&unit, "cupjd.socket", &socket);
    else
        unit.state = UNIT_LISTENING;
    buffer_free(&socket);
    buffer_free(&service);
    return unit;
}

/* The checks. */

#define TEST_TIMEOUT_MS 120000
#define PATIENCE_MS 10000

enum verdict {
    VERDICT_OK,
    VERDICT_NOTE, /* something is missing, and what does not need it works */
    VERDICT_FAULT
};

struct doctor {
    struct session *session;
    unsigned faults;
};

static PRINTF_LIKE(4, 5) void report(struct doctor *doctor, enum verdict verdict,
                                     const char *subject, const char *format, ...)
{
    static const char *const words[] = {"ok", "note", "FAULT"};
    struct buffer finding = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&finding, format, arguments);
    va_end(arguments);
    print_line(stdout, "%-6s%-11s%s", words[verdict], subject, buffer_text(&finding));
    fflush(stdout);
    buffer_free(&finding);
    doctor->faults += verdict == VERDICT_FAULT;
}

static void prescribe(const char *fix)
{
    print(stdout, "%-17sfix: %s\n", "", fix);
}

static void report_failure(struct doctor *doctor, const char *subject, const cupj_result *reply)
{
    const char *hint = cupj_result_hint(reply), *log = cupj_result_log(reply);
    report(doctor, VERDICT_FAULT, subject, "%s", cupj_result_message(reply));
    if (log[0])
        print(stdout, "%s\n", log);
    prescribe(hint[0] ? hint : "see the daemon's log, and restart it");
}

static void check_system_service(struct doctor *doctor)
{
    struct unit unit = unit_ask(UNIT_SYSTEM);
    bool deserted = access(SYSTEM_SOCKET, W_OK) == 0 && unit.state != UNIT_LISTENING;
    if (unit.state == UNIT_FAILED) {
        report(doctor, VERDICT_FAULT, "service", "%s", unit.cause);
        prescribe("as root, read `journalctl -u cupjd` and correct /etc/default/cupjd");
        prescribe("then: systemctl reset-failed 'cupjd.*' && systemctl restart cupjd.socket");
    } else if (unit.state == UNIT_STOPPED) {
        report(doctor, VERDICT_NOTE, "service", "cupjd.socket is installed, but is not started");
        prescribe("as root, run `systemctl enable --now cupjd.socket`");
    } else if (deserted) {
        report(doctor, VERDICT_FAULT, "service", SYSTEM_SOCKET " is there, but no daemon answers");
        prescribe("start the daemon again (from a container, on its host), or remove that file");
    }
}

static void check_user_service(struct doctor *doctor)
{
    struct unit unit = unit_ask(UNIT_USER);
    if (unit.state != UNIT_FAILED)
        return;
    report(doctor, VERDICT_FAULT, "service", "this user's %s", unit.cause);
    prescribe("read `journalctl --user -u cupjd` and correct ~/.config/cupj/cupjd.env");
    prescribe(
        "then: systemctl --user reset-failed 'cupjd.*' && systemctl --user restart cupjd.socket");
}

/* A client passes a dead service by without a word, and a private daemon then hides the loss. This
 * comes after the ping, which may be what starts the service. */
static void check_services(struct doctor *doctor, bool answered)
{
    bool on_system = strcmp(session_socket(doctor->session), SYSTEM_SOCKET) == 0;
    bool sought = !doctor->session->named;
    if (on_system && answered)
        return;
    if (on_system || sought)
        check_system_service(doctor);
    if (sought)
        check_user_service(doctor);
}

/* Returns the daemon's answer to a ping, once it has loaded its toolkits and the driver. */
static cupj_result *check_socket(struct doctor *doctor)
{
    struct session *session = doctor->session;
    session->may_launch = false;
    cupj_result *ping = session_call(session, "ping", "wait", (struct bytes){0});
    check_services(doctor, cupj_result_status(ping) == CUPJ_OK);
    if (cupj_result_status(ping) != CUPJ_OK && doctor->faults)
        return ping;
    if (cupj_result_status(ping) == CUPJ_NO_DAEMON && !session->named) {
        report(doctor, VERDICT_NOTE, "socket", "no daemon is running; starting a private one");
        session_launch(session);
        cupj_result_free(ping);
        ping = session_call(session, "ping", "wait", (struct bytes){0});
    }
    if (cupj_result_status(ping) != CUPJ_OK)
        report_failure(doctor, "socket", ping);
    else
        report(doctor, VERDICT_OK, "socket", "%s, served by pid %.0f of uid %.0f",
               session_socket(session), json_number(result_reply(ping), "pid"),
               json_number(result_reply(ping), "uid"));
    return ping;
}

static void check_versions(struct doctor *doctor, const cJSON *ping)
{
    const char *version = json_text(ping, "version");
    double protocol = json_number(ping, "protocol");
    enum verdict verdict = protocol != PROTOCOL_VERSION           ? VERDICT_FAULT
                           : strcmp(version, cupj_version()) != 0 ? VERDICT_NOTE
                                                                  : VERDICT_OK;
    report(doctor, verdict, "version", "cupjd %s (protocol %.0f), cupj-client %s (protocol %d)",
           version, protocol, cupj_version(), PROTOCOL_VERSION);
    if (verdict != VERDICT_OK)
        prescribe("install one release of both, and restart the daemon");
}

static void check_toolkit_parts(struct doctor *doctor, const cJSON *toolkit)
{
    /* pip installs NVRTC without any of these, and the preload needs none of them. */
    static const struct {
        const char *key, *subject, *loss, *fix;
    } parts[] = {
        {"headers", "headers", "a build cannot include <cuda_fp16.h> and its like without -I",
         "install the packages cuda-cudart-dev and cuda-cccl, or the wheels nvidia-cuda-runtime "
         "and nvidia-cuda-cccl"},
        {"linker", "nvJitLink", "a link needs a GPU, and there is no LTO",
         "install the package libnvjitlink, or the wheel nvidia-nvjitlink"},
        {"cudadevrt", "cudadevrt",
         "a kernel that launches a kernel needs libcudadevrt.a as an input",
         "install the package cuda-cudart-dev, or the wheel nvidia-cuda-runtime from 12.9 on"},
        {"fatbin", "nvFatbin", "--emit fatbin is refused",
         "install the package libnvfatbin, or the wheel nvidia-nvfatbin, from 12.4 on"},
    };
    for (size_t i = 0; i < COUNT(parts); i++) {
        const cJSON *part = json_member(toolkit, parts[i].key);
        const char *detail = cJSON_IsTrue(part) ? "present" : json_text(toolkit, parts[i].key);
        if (detail[0]) {
            report(doctor, VERDICT_OK, parts[i].subject, "%s", detail);
        } else {
            report(doctor, VERDICT_NOTE, parts[i].subject, "missing, so %s", parts[i].loss);
            prescribe(parts[i].fix);
        }
    }
}

/* A user's own NVRTC may be any library, so only a toolkit that fails a test is a fault. */
static void check_features(struct doctor *doctor, const char *subject, const cJSON *toolkit,
                           enum verdict if_failed)
{
    const cJSON *feature;
    cJSON_ArrayForEach (feature, json_member(toolkit, "off")) {
        if (!feature->string || !cJSON_IsString(feature))
            continue;
        bool has_failed = text_starts_with(feature->valuestring, "the start-up test");
        report(doctor, has_failed ? if_failed : VERDICT_NOTE, subject, "%s is turned off: %s",
               feature->string, feature->valuestring);
        if (has_failed && if_failed == VERDICT_FAULT)
            prescribe("restart the daemon; if it fails again, upgrade cupj or use another toolkit");
    }
}

/* The source is new each time, so that the compiler runs and no cache answers for it. */
static void check_compile(struct doctor *doctor, const cJSON *toolkit)
{
    const char *arch = cJSON_GetStringValue(cJSON_GetArrayItem(json_member(toolkit, "archs"), 0));
    const char *build_id = json_text(toolkit, "build_id");
    char *source = formatted("extern \"C\" __global__ void doctor(long long *out)\n"
                             "{ out[0] = %d; out[1] = %lld; }\n",
                             getpid(), (long long)clock_ms());
    cupj_request *request = cupj_request_new();
    cupj_add_source(request, "doctor.cu", source);
    cupj_add_arch(request, arch ? arch : "sm_80");
    cupj_set(request, "toolkit", build_id[0] ? build_id : json_text(toolkit, "version"));

    cupj_result *reply = session_build(doctor->session, request, TEST_TIMEOUT_MS, "compiling");
    if (cupj_result_status(reply) == CUPJ_OK)
        report(doctor, VERDICT_OK, "compile", "a test kernel for %s took %s",
               cupj_image_arch(reply, 0), quantity_of_time(cupj_result_wall_ms(reply)).text);
    else
        report_failure(doctor, "compile", reply);
    cupj_result_free(reply);
    cupj_request_free(request);
    free(source);
}

static void check_toolkit(struct doctor *doctor, const cJSON *toolkit)
{
    const char *path = json_text(toolkit, "path"), *warning = json_text(toolkit, "warning");
    bool is_default = cJSON_IsTrue(json_member(toolkit, "default"));
    if (strcmp(json_text(toolkit, "state"), "ready") != 0) {
        report(doctor, VERDICT_FAULT, "toolkit", "%s: %s", path, json_text(toolkit, "problem"));
        prescribe("repair it, or give cupjd another with --toolkit DIR");
        return;
    }
    report(doctor, VERDICT_OK, "toolkit", "NVRTC %s in %s%s", json_text(toolkit, "version"), path,
           is_default ? " (default)" : "");
    if (warning[0]) {
        report(doctor, is_default ? VERDICT_FAULT : VERDICT_NOTE, "toolkit", "%s", warning);
        prescribe("upgrade the driver, or give cupjd an older toolkit with --toolkit DIR");
    }
    if (strcmp(path, json_text(toolkit, "library")) != 0) /* else it was named alone, for `run` */
        check_toolkit_parts(doctor, toolkit);
    check_features(doctor, "toolkit", toolkit, VERDICT_FAULT);
    check_compile(doctor, toolkit);
}

static void check_toolkits(struct doctor *doctor, const cJSON *ping)
{
    const cJSON *toolkits = json_member(ping, "toolkits"), *toolkit;
    cJSON_ArrayForEach (toolkit, toolkits)
        check_toolkit(doctor, toolkit);
    if (cJSON_GetArraySize(toolkits) == 0) {
        bool can_run = cJSON_IsTrue(json_member(ping, "user_toolkits"));
        report(doctor, can_run ? VERDICT_NOTE : VERDICT_FAULT, "toolkit",
               "the daemon found no CUDA Toolkit%s",
               can_run ? ": `build` needs one, `run` does not" : "");
        prescribe("install one, or name it to cupjd with --toolkit DIR (also in $CUPJD_FLAGS)");
    }
}

static void check_user_toolkit(struct doctor *doctor, const cJSON *toolkit)
{
    const char *state = json_text(toolkit, "state"), *path = json_text(toolkit, "path");
    double uid = json_number(toolkit, "uid");
    if (strcmp(state, "ready") == 0) {
        report(doctor, VERDICT_OK, "user NVRTC", "%s of uid %.0f is served here, from %s",
               json_text(toolkit, "version"), uid, path);
        check_features(doctor, "user NVRTC", toolkit, VERDICT_NOTE);
    } else if (strcmp(state, "refused") == 0) {
        report(doctor, VERDICT_NOTE, "user NVRTC", "%s of uid %.0f is left to a private daemon: %s",
               path, uid, json_text(toolkit, "problem"));
        prescribe("to serve it here, name its folder to cupjd with --toolkit DIR");
    } else {
        report(doctor, VERDICT_OK, "user NVRTC", "%s of uid %.0f is being loaded", path, uid);
    }
}

static void check_user_toolkits(struct doctor *doctor, const cJSON *stats)
{
    const cJSON *toolkit;
    cJSON_ArrayForEach (toolkit, json_member(stats, "brought"))
        check_user_toolkit(doctor, toolkit);
    if (strcmp(json_text(json_member(stats, "user_toolkits"), "state"), "off") == 0)
        report(doctor, VERDICT_NOTE, "user NVRTC",
               "--user-toolkits is off, so a job with another NVRTC uses a private daemon");
}

/* `run` turns to it for an NVRTC that the usual daemon does not serve. */
static void show_private_daemon(struct doctor *doctor, const cJSON *usual)
{
    char socket[PATH_MAX];
    cupj_private_socket(socket, sizeof socket);
    cupj_client *client = cupj_client_new(socket);
    cupj_result *result;
    cupj_call(client, "ping", NULL, NULL, 0, PATIENCE_MS, &result);
    const cJSON *ping = result_reply(result);
    const cJSON *toolkit;
    if (json_number(ping, "pid") != json_number(usual, "pid"))
        cJSON_ArrayForEach (toolkit, json_member(ping, "toolkits"))
            if (strcmp(json_text(toolkit, "state"), "ready") == 0)
                report(doctor, VERDICT_OK, "private", "%s is served on %s, from %s",
                       json_text(toolkit, "version"), socket, json_text(toolkit, "library"));
    cupj_result_free(result);
    cupj_client_free(client);
}

/* The driver lists a GPU that can no longer make a context, or load anything. */
static void check_gpu(struct doctor *doctor, const cJSON *device, bool can_build)
{
    const char *name = json_text(device, "name"), *arch = json_text(device, "arch");
    if (!can_build || cJSON_IsTrue(json_member(device, "exclusive")) ||
        strcmp(json_text(device, "context"), "off") == 0) {
        report(doctor, VERDICT_OK, "GPU", "%s, %s; the daemon loads nothing on it", name, arch);
        return;
    }
    cupj_request *request = cupj_request_new();
    cupj_add_source(request, "doctor.cu", "extern \"C\" __global__ void doctor() {}\n");
    cupj_set(request, "device", json_text(device, "uuid"));
    cupj_set(request, "verify", "true");
    cupj_result *reply = session_build(doctor->session, request, TEST_TIMEOUT_MS, "loading");
    if (cupj_result_status(reply) == CUPJ_OK)
        report(doctor, VERDICT_OK, "GPU", "%s, %s; it loads a test kernel", name, arch);
    else
        report_failure(doctor, "GPU", reply);
    cupj_result_free(reply);
    cupj_request_free(request);
}

static void check_gpus(struct doctor *doctor, const cJSON *ping)
{
    cupj_result *reply = session_ask(doctor->session, "devices");
    const cJSON *driver = json_member(ping, "driver"),
                *devices = json_member(result_reply(reply), "devices"), *each;
    const char *version = json_text(driver, "version");
    if (version[0])
        report(doctor, VERDICT_OK, "driver", "CUDA %s", version);
    bool can_build = false;
    cJSON_ArrayForEach (each, json_member(ping, "toolkits"))
        can_build |= cJSON_IsTrue(json_member(each, "default")) && !json_member(each, "warning");
    cJSON_ArrayForEach (each, devices)
        check_gpu(doctor, each, can_build);
    if (cJSON_GetArraySize(devices) == 0) {
        report(doctor, VERDICT_NOTE, version[0] ? "GPU" : "driver", "%s",
               json_text(version[0] ? result_reply(reply) : driver, "problem"));
        prescribe("give --arch; only native, --verify and --linker driver need a GPU");
    }
    cupj_result_free(reply);
}

/* False for a fault. A daemon of an earlier release may not have that cache. */
static bool check_cache(struct doctor *doctor, const cJSON *stats, const char *key)
{
    const char *state = json_text(json_member(stats, key), "state");
    bool sound = !state[0] || strcmp(state, "ok") == 0 || strcmp(state, "off") == 0;
    if (state[0])
        report(doctor, sound ? VERDICT_OK : VERDICT_FAULT, key, "cache: %s", state);
    return sound;
}

/* False for a fault. */
static bool check_shards(struct doctor *doctor, const cJSON *shards)
{
    bool sound = true;
    const cJSON *shard;
    cJSON_ArrayForEach (shard, shards) {
        const char *state = json_text(shard, "state");
        bool works = strcmp(state, "ok") == 0;
        report(doctor, works ? VERDICT_OK : VERDICT_FAULT, "shard", "%s, %.0f%% of the keys: %s",
               json_text(shard, "address"), 100 * json_number(shard, "slots") / STORE_SLOTS,
               works ? "a value was written and read back" : state);
        sound &= works;
    }
    return sound;
}

static void check_caches(struct doctor *doctor, const cJSON *stats, const cJSON *shards)
{
    if (!check_cache(doctor, stats, "disk"))
        prescribe("give cupjd a --cache-dir of its own, writable and with room");
    bool shards_work = check_shards(doctor, shards);
    if (!check_cache(doctor, stats, "remote") || !shards_work)
        prescribe("check cupjd's --remote, --remote-password, --remote-ca and --remote-cert, and "
                  "that the server is up, is a primary, has room, and allows this user the "
                  "commands that the manual lists");
    double rejected = json_number(json_member(stats, "remote"), "rejected");
    if (rejected > 0) {
        report(doctor, VERDICT_FAULT, "remote",
               "%.0f entries had a wrong signature, and were not used", rejected);
        prescribe("give all nodes the same --remote-key; if they have it, someone else writes to "
                  "the store");
    }
}

static void check_cache_folder(struct doctor *doctor)
{
    char private[PATH_MAX], cache[PATH_MAX];
    cupj_private_socket(private, sizeof private);
    bool is_private = strcmp(session_socket(doctor->session), private) == 0;
    struct error moved = {0};
    bool has_one = is_private && launch_cache_folder(cache, &moved);
    if (moved.code == CODE_OK)
        return;
    report(doctor, moved.code == CODE_DENIED ? VERDICT_FAULT : VERDICT_NOTE, "disk",
           "%s, so a private daemon's cache is in %s", moved.message,
           has_one ? cache : "memory alone");
    prescribe(
        "set $XDG_CACHE_HOME to a folder of your own on a local disk, and restart the daemon");
}

static void check_tenant(struct doctor *doctor, const cJSON *ping)
{
    static const char *const owners[] = {[TENANT_USER] = "your uid",
                                         [TENANT_SECRET] = "your secret",
                                         [TENANT_CONTAINER] = "this container, and end with it",
                                         [TENANT_CONNECTION] = "one process, and end with it"};
    int kind = word_find(tenant_words, json_text(ping, "tenant"));
    bool lasts = kind == TENANT_USER || kind == TENANT_SECRET;
    if (kind >= 0)
        report(doctor, lasts ? VERDICT_OK : VERDICT_NOTE, "tenant", "results belong to %s",
               owners[kind]);
    if (kind >= 0 && !lasts)
        prescribe("to keep them, name a file with a secret in $CUPJ_TENANT_FILE");
}

/* `run` goes on without a library that is missing, and then serves less or nothing. */
static void check_dropin(struct doctor *doctor)
{
    static word_list libraries = {"../lib/libcupj.so.1", "../lib/cupj/libcupj-preload.so",
                                  "../lib/cupj/libcupj-tools.so", "../lib/cupj/libcupj-trace.so",
                                  NULL};
    for (const char *const *library = libraries; *library; library++) {
        char path[PATH_MAX];
        launch_path(*library, path);
        if (!dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
            report(doctor, VERDICT_FAULT, "preload", "%s", dlerror());
            prescribe("install cupj again");
            return;
        }
    }
    report(doctor, VERDICT_OK, "preload", "its libraries load");
}

/* Each line of the script's begins with '+' or '-'. */
static void check_frameworks(struct doctor *doctor)
{
    char script[PATH_MAX];
    if (!launch_path("../lib/cupj/python/doctor.py", script)) {
        report(doctor, VERDICT_FAULT, "python", "%s is missing", script);
        prescribe("install cupj again");
        return;
    }
    struct buffer output = {0};
    const char *command[] = {"/usr/bin/env", "python3", "-B", script, NULL};
    if (!child_run(command, TEST_TIMEOUT_MS, &output))
        report(doctor, VERDICT_NOTE, "python", "python3 did not answer: %m");
    for (struct bytes rest = buffer_bytes(&output); rest.size;) {
        struct bytes line = bytes_take_line(&rest);
        bool served = bytes_start_with(line, "+");
        line = bytes_after(line, served || bytes_start_with(line, "-"));
        report(doctor, served ? VERDICT_OK : VERDICT_NOTE, "python", "%.*s", (int)line.size,
               line.data);
    }
    buffer_free(&output);
}

static enum exit_status run(struct session *session, const struct arguments *arguments)
{
    (void)arguments;
    struct doctor doctor = {.session = session};
    session->timeout_ms = TEST_TIMEOUT_MS;
    cupj_client_set_patience(session->client, PATIENCE_MS);
    cupj_result *ping = check_socket(&doctor);
    if (cupj_result_status(ping) == CUPJ_OK) {
        const cJSON *daemon = result_reply(ping);
        check_versions(&doctor, daemon);
        check_tenant(&doctor, daemon);
        check_dropin(&doctor);
        check_frameworks(&doctor);
        check_toolkits(&doctor, daemon);
        cupj_result *survey = session_ask(session, "shards"); /* first, as it settles the state */
        cupj_result *stats = session_ask(session, "stats");
        if (cupj_result_status(survey) != CUPJ_OK)
            report_failure(&doctor, "shards", survey);
        if (cupj_result_status(stats) != CUPJ_OK)
            report_failure(&doctor, "stats", stats);
        check_user_toolkits(&doctor, result_reply(stats));
        show_private_daemon(&doctor, daemon);
        check_gpus(&doctor, daemon);
        check_cache_folder(&doctor);
        check_caches(&doctor, result_reply(stats), json_member(result_reply(survey), "shards"));
        cupj_result_free(stats);
        cupj_result_free(survey);
    }
    cupj_result_free(ping);
    return doctor.faults ? EXIT_SERVICE : EXIT_DONE;
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "check the installation, and say how to fix each fault",
    .run = run,
};
