/* cupj-client build. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/command.h"
#include "client/cli/output.h"
#include "client/cli/session.h"
#include "proto/jit.h"

/* $CUDA_VISIBLE_DEVICES renumbers this process's GPUs, so its device 0 is not the daemon's. */

#define ARCH_SIZE 32
#define UUID_SIZE sizeof "GPU-01234567-0123-0123-0123-0123456789ab"

/* From cuda.h. */
enum {
    DEVICE_MAJOR = 75,
    DEVICE_MINOR = 76
};

static bool has_choice(const cJSON *devices, bool any_of_a_kind)
{
    const cJSON *device;
    cJSON_ArrayForEach (device, devices) {
        const cJSON *next = device->next;
        if (next &&
            (!any_of_a_kind || strcmp(json_text(device, "arch"), json_text(next, "arch")) != 0))
            return true;
    }
    return false;
}

/* The first that has this value, or NULL. */
static const cJSON *find(const cJSON *devices, const char *key, const char *value)
{
    const cJSON *device;
    cJSON_ArrayForEach (device, devices)
        if (strcasecmp(json_text(device, key), value) == 0)
            return device;
    return NULL;
}

/* The driver stays loaded: once it is initialised, it has threads. */
static bool ask_driver(char uuid[UUID_SIZE], char arch[ARCH_SIZE])
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!driver)
        return false;
    int (*init)(unsigned) = dlsym(driver, "cuInit");
    int (*get_device)(int *, int) = dlsym(driver, "cuDeviceGet");
    int (*get_attribute)(int *, int, int) = dlsym(driver, "cuDeviceGetAttribute");
    /* The daemon calls this too. Without _v2, it names the whole GPU and not a MIG slice of it. */
    int (*get_uuid)(uint8_t *, int) = dlsym(driver, "cuDeviceGetUuid_v2");
    int device, major, minor;
    uint8_t bytes[16];
    if (!init || !get_device || !get_attribute || !get_uuid || init(0) != 0 ||
        get_device(&device, 0) != 0 || get_uuid(bytes, device) != 0 ||
        get_attribute(&major, DEVICE_MAJOR, device) != 0 ||
        get_attribute(&minor, DEVICE_MINOR, device) != 0)
        return false;

    char *end = stpcpy(uuid, "GPU");
    for (size_t i = 0; i < sizeof bytes; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
            *end++ = '-';
        end += snprintf(end, 3, "%02x", bytes[i]);
    }
    snprintf(arch, ARCH_SIZE, "sm_%d%d", major, minor);
    return true;
}

/* The UUID of our device 0. False if the daemon can do without, as there is no choice to make. With
 * `any_of_a_kind`, GPUs of one architecture are as good as each other. */
static bool visible_device(const cJSON *devices, const char *visible, bool any_of_a_kind,
                           char uuid[UUID_SIZE])
{
    bool is_whole = strcspn(visible, ",") == UUID_SIZE - 1;
    bool names_gpu = is_whole && text_starts_with(visible, "GPU-");
    if (names_gpu || (is_whole && text_starts_with(visible, "MIG-"))) {
        snprintf(uuid, UUID_SIZE, "GPU%s", visible + strlen("GPU"));
        if (find(devices, "uuid", uuid))
            return true;
    }
    /* Only the driver knows what a number or a shortened UUID means, or which slice a GPU's UUID
     * stands for. It is slow to start. */
    char arch[ARCH_SIZE];
    if (!(names_gpu || has_choice(devices, any_of_a_kind)) || !ask_driver(uuid, arch))
        return names_gpu;
    /* The driver shows a process only some of the slices, so the daemon may not see this one. */
    const cJSON *alike = find(devices, "arch", arch);
    if (any_of_a_kind && alike)
        snprintf(uuid, UUID_SIZE, "%s", json_text(alike, "uuid"));
    return true;
}

enum build_flag {
    FLAG_OUTPUT,
    FLAG_ARCH,
    FLAG_NVCC_ARCH,
    FLAG_EMIT,
    FLAG_STANDARD,
    FLAG_INCLUDE,
    FLAG_SYSTEM_INCLUDE,
    FLAG_DEFINE,
    FLAG_UNDEFINE,
    FLAG_PRE_INCLUDE,
    FLAG_NAME,
    FLAG_JIT,
    FLAG_LINKER,
    FLAG_VERIFY,
    FLAG_TOOLKIT,
    FLAG_DEVICE,
    FLAG_TIMEOUT,
    FLAG_DEPENDENCIES,
    FLAG_DEPFILE,
    FLAG_QUIET,
    FLAG_JSON
};

static const struct flag flags[] = {
    [FLAG_OUTPUT] = {"-o", "OUT", "default: named after the first input; - is standard output"},
    [FLAG_ARCH] = {"--arch", "A[,B...]", "such as sm_90; default: this node's GPUs"},
    [FLAG_NVCC_ARCH] = {"-arch", "A[,B...]", "the same, as nvcc spells it"},
    [FLAG_EMIT] = {"--emit", "KIND", "cubin (default), ptx, ltoir, relocatable or fatbin"},
    [FLAG_STANDARD] = {"-std", "DIALECT", "such as c++17 or c++20"},
    [FLAG_INCLUDE] = {"-I", "DIR", "search this folder for headers"},
    [FLAG_SYSTEM_INCLUDE] = {"-isystem", "DIR", "search this folder after those of -I"},
    [FLAG_DEFINE] = {"-D", "MACRO[=VALUE]", "define a macro"},
    [FLAG_UNDEFINE] = {"-U", "MACRO", "undefine a macro"},
    [FLAG_PRE_INCLUDE] = {"--pre-include", "FILE", "include this header before each source"},
    [FLAG_NAME] = {"--name", "EXPR", "instantiate a kernel such as f<int>, and show its symbol"},
    [FLAG_JIT] = {"--jit", "KEY=VALUE", "one of the options below; KEY alone is KEY=true"},
    [FLAG_LINKER] = {"--linker", "LINKER", "nvjitlink (default) or driver"},
    [FLAG_VERIFY] = {"--verify", NULL, "load the image on a GPU, and show the driver's figures"},
    [FLAG_TOOLKIT] = {"--toolkit", "VERSION", "such as 12 or 13.0, or an NVRTC build id"},
    [FLAG_DEVICE] = {"--device", "UUID", "the GPU for native, --verify and the driver's linker"},
    [FLAG_TIMEOUT] = {"--timeout", "SECONDS", "give up after this long"},
    [FLAG_DEPENDENCIES] = {"-MD", NULL, "write a dependency file for make or ninja"},
    [FLAG_DEPFILE] = {"-MF", "FILE", "where it goes; default: OUT with the extension .d"},
    [FLAG_QUIET] = {"--quiet", NULL, "show nothing but warnings and errors"},
    [FLAG_JSON] = {"--json", NULL, "print the reply, and write a file only if -o is given"},
    {0},
};

struct build {
    const struct arguments *arguments;
    cupj_request *request;
    char *output;  /* NULL if nothing is to be written */
    char *depfile; /* NULL without -MD */
    int timeout_ms;
};

static const char *given(const struct build *build, enum build_flag flag)
{
    return arguments_value(build->arguments, &flags[flag]);
}

static bool is_given_as(const struct build *build, enum build_flag flag, const char *value)
{
    return given(build, flag) && strcmp(given(build, flag), value) == 0;
}

static bool is_arch(const struct flag *flag)
{
    return flag == &flags[FLAG_ARCH] || flag == &flags[FLAG_NVCC_ARCH];
}

static void add_option(cupj_request *request, const char *prefix, const char *value)
{
    char *option = formatted("%s%s", prefix, value);
    cupj_add_option(request, option);
    free(option);
}

/* A list goes on where the last --jit with that key left off. `lists` has those so far. */
static void add_jit(cupj_request *request, const char *setting, struct buffer lists[JIT_COUNT])
{
    const char *equals = strchrnul(setting, '='), *value = *equals ? equals + 1 : "true";
    char *key = formatted("%.*s", (int)(equals - setting), setting);
    int index = jit_find(key);
    if (index >= 0 && jit_options[index].type == JIT_LIST) {
        buffer_printf(&lists[index], ",%s", value);
        value = lists[index].failed ? needed(NULL) : buffer_text(&lists[index]) + 1;
    }
    cupj_set_jit(request, key, value);
    free(key);
}

static void add_flags(cupj_request *request, const struct arguments *arguments)
{
    for (size_t i = 0; i < arguments->flag_count; i++) {
        const struct flag *flag = arguments->flags[i].flag;
        const char *value = arguments->flags[i].value;
        if (is_arch(flag))
            cupj_add_arch(request, value);
        else if (flag == &flags[FLAG_NAME])
            cupj_add_name(request, value);
        else if (flag == &flags[FLAG_PRE_INCLUDE])
            add_option(request, "--pre-include=", value);
        else if (flag == &flags[FLAG_INCLUDE] || flag == &flags[FLAG_DEFINE] ||
                 flag == &flags[FLAG_UNDEFINE])
            add_option(request, flag->name, value);
    }
    struct buffer lists[JIT_COUNT] = {0};
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (arguments->flags[i].flag == &flags[FLAG_JIT])
            add_jit(request, arguments->flags[i].value, lists);
    for (int key = 0; key < JIT_COUNT; key++)
        buffer_free(&lists[key]);
    for (char **option = arguments->rest; *option; option++)
        cupj_add_option(request, *option);

    /* NVRTC has no system folders, and searches those of -I in order. So these go in last. */
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (arguments->flags[i].flag == &flags[FLAG_SYSTEM_INCLUDE])
            add_option(request, "-I", arguments->flags[i].value);
}

static bool add_standard_input(cupj_request *request)
{
    struct buffer text = {0};
    bool read = buffer_read(&text, STDIN_FILENO, LIMIT_REQUEST_BYTES) ||
                complain("cannot read standard input: %m");
    cupj_add_input(request, NULL, NULL, text.data, text.size);
    buffer_free(&text);
    return read;
}

/* Options go in before the inputs, so that they reach every source and nothing else. */
static bool fill_request(const struct build *build)
{
    static const enum build_flag fields[] = {FLAG_EMIT, FLAG_LINKER, FLAG_VERIFY, FLAG_TOOLKIT,
                                             FLAG_DEVICE};
    const struct arguments *arguments = build->arguments;
    for (size_t i = 0; i < COUNT(fields); i++)
        if (given(build, fields[i]))
            cupj_set(build->request, flags[fields[i]].name + strlen("--"), given(build, fields[i]));
    if (build->depfile)
        cupj_set(build->request, "dependencies", "true");
    if (given(build, FLAG_STANDARD))
        add_option(build->request, "--std=", given(build, FLAG_STANDARD));
    add_flags(build->request, arguments);

    for (size_t i = 0; i < arguments->operand_count; i++) {
        if (strcmp(arguments->operands[i], "-") != 0)
            cupj_add_file(build->request, arguments->operands[i]);
        else if (!add_standard_input(build->request))
            return false;
    }
    return true;
}

static bool wants_native(const struct build *build)
{
    const struct arguments *arguments = build->arguments;
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (is_arch(arguments->flags[i].flag) && strstr(arguments->flags[i].value, "native"))
            return true;
    return !given(build, FLAG_ARCH) && !given(build, FLAG_NVCC_ARCH);
}

static void choose_device(const struct build *build, struct session *session)
{
    bool uses_gpu = given(build, FLAG_VERIFY) || is_given_as(build, FLAG_LINKER, "driver");
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (given(build, FLAG_DEVICE) || !(uses_gpu || wants_native(build)) || !visible || !visible[0])
        return;
    cupj_result *reply = session_ask(session, "devices");
    char uuid[UUID_SIZE];
    if (visible_device(json_member(result_reply(reply), "devices"), visible, !uses_gpu, uuid))
        cupj_set(build->request, "device", uuid);
    cupj_result_free(reply);
}

static bool choose_timeout(struct build *build)
{
    const char *text = given(build, FLAG_TIMEOUT);
    if (!text)
        return true;
    char *end;
    double milliseconds = strtod(text, &end) * 1000;
    if (*end || !(milliseconds >= 1))
        return complain("--timeout needs a number of seconds above zero, not %s", text);
    build->timeout_ms = milliseconds < INT_MAX ? (int)milliseconds : INT_MAX;
    return true;
}

static bool spares_inputs(const struct build *build, const char *path)
{
    for (size_t i = 0; i < build->arguments->operand_count; i++)
        if (output_overwrites(path, build->arguments->operands[i]))
            return complain("writing %s would overwrite an input; choose another name with -o",
                            path);
    return true;
}

static bool choose_output(struct build *build)
{
    if (is_given_as(build, FLAG_OUTPUT, "-")) {
        if (given(build, FLAG_JSON))
            return complain("--json and -o - both need standard output");
        if (isatty(STDOUT_FILENO) && !is_given_as(build, FLAG_EMIT, "ptx"))
            return complain("standard output is a terminal, and the image is not text");
    }
    if (given(build, FLAG_OUTPUT))
        build->output = needed(strdup(given(build, FLAG_OUTPUT)));
    else if (!given(build, FLAG_JSON))
        build->output = output_default_path(build->arguments->operands[0], given(build, FLAG_EMIT));
    return !build->output || spares_inputs(build, build->output);
}

static bool choose_depfile(struct build *build)
{
    const char *path = given(build, FLAG_DEPFILE);
    if (!given(build, FLAG_DEPENDENCIES))
        return !path || complain("-MF needs -MD");
    if (!build->output || is_given_as(build, FLAG_OUTPUT, "-"))
        return complain("-MD needs an output file to be the rule's target; name one with -o");
    if (!path && output_is_stream(build->output))
        return complain("-MD needs -MF, since %s is not a regular file", build->output);
    if (given(build, FLAG_JSON) && is_given_as(build, FLAG_DEPFILE, "-"))
        return complain("--json and -MF - both need standard output");
    build->depfile = path ? needed(strdup(path)) : output_path_with_extension(build->output, "d");
    return true;
}

/* The caller frees it. */
static char *image_path(const struct build *build, const cupj_result *result, size_t image)
{
    if (cupj_image_count(result) == 1 || output_is_stream(build->output))
        return needed(strdup(build->output));
    return output_path_for_arch(build->output, cupj_image_arch(result, image));
}

static bool make_rules(const struct build *build, const cupj_result *result,
                       const struct output *images, struct buffer *rules)
{
    struct path_list targets = {0}, files = {0};
    for (size_t i = 0; i < cupj_image_count(result); i++)
        path_list_add(&targets, images[i].path);
    for (size_t i = 0; i < build->arguments->operand_count; i++)
        if (strcmp(build->arguments->operands[i], "-") != 0)
            path_list_add(&files, build->arguments->operands[i]);
    struct bytes headers;
    headers.data = cupj_result_dependencies(result, &headers.size);
    for (const char *header; (header = bytes_take_string(&headers));)
        if (*header)
            path_list_add(&files, header);
    bool made = depfile_format(build->depfile, &targets, &files, rules);
    free((void *)targets.items);
    free((void *)files.items);
    return made;
}

/* The dependency file is written with the images. Were one old and the other new, make could take
 * a stale image for a fresh one. */
static bool write_outputs(const struct build *build, const cupj_result *result)
{
    size_t count = cupj_image_count(result);
    if (count > 1 && output_is_stream(build->output) && strcmp(build->output, "/dev/null") != 0)
        return complain("%zu images cannot share one stream; name a file, or use --emit fatbin",
                        count);
    struct output *outputs = needed(calloc(count + 1, sizeof *outputs));
    struct buffer rules = {0};
    bool ready = true;
    for (size_t i = 0; i < count; i++) {
        outputs[i] = (struct output){image_path(build, result, i),
                                     {cupj_image_data(result, i), cupj_image_size(result, i)}};
        ready = ready && spares_inputs(build, outputs[i].path);
    }
    if (ready && build->depfile) {
        ready = make_rules(build, result, outputs, &rules);
        outputs[count++] = (struct output){needed(strdup(build->depfile)), buffer_bytes(&rules)};
    }
    bool written = ready && output_write(outputs, count);
    while (count)
        free(outputs[--count].path);
    free(outputs);
    buffer_free(&rules);
    return written;
}

static void print_summary(const struct build *build, const cupj_result *result)
{
    const char *tier = cupj_result_cache(result);
    const char *reason = json_text(result_reply(result), "reason");
    bool missed = strcmp(tier, "miss") == 0;
    char *origin = reason[0] ? formatted("%s (%s)", tier, reason) : formatted("%s", tier);
    for (size_t i = 0; i < cupj_image_count(result); i++) {
        char *path = image_path(build, result, i);
        print(stderr, "%s: %s %s, %s; %s, %s %s\n", path, cupj_image_arch(result, i),
              cupj_image_type(result, i),
              quantity_of_bytes((double)cupj_image_size(result, i)).text, origin,
              missed ? "built in" : "saved", quantity_of_time(cupj_result_wall_ms(result)).text);
        print_kernels(stderr, result, i);
        free(path);
    }
    free(origin);
    if (*cupj_result_no_pch(result))
        print(stderr, "  no precompiled header: %s\n", cupj_result_no_pch(result));

    const cJSON *names = json_member(result_reply(result), "names"), *name;
    cJSON_ArrayForEach (name, names)
        if (name->string && cJSON_IsString(name))
            print(stderr, "  %s = %s\n", name->string, name->valuestring);
}

static enum exit_status deliver(const struct build *build, const cupj_result *reply)
{
    enum exit_status status = print_status(reply);
    if (status == EXIT_DONE && cupj_image_size(reply, 0) == 0) {
        complain("the daemon sent no image");
        status = EXIT_SERVICE;
    }
    if (status == EXIT_DONE && build->output) {
        if (!write_outputs(build, reply))
            status = EXIT_USAGE;
        else if (!given(build, FLAG_JSON) && !given(build, FLAG_QUIET))
            print_summary(build, reply);
    }
    if (given(build, FLAG_JSON))
        print_json(reply);
    if (json_member(result_reply(reply), "warning"))
        print(stderr, "warning: %s\n", json_text(result_reply(reply), "warning"));
    return status;
}

static enum exit_status run(struct session *session, const struct arguments *arguments)
{
    struct build build = {.arguments = arguments, .request = cupj_request_new(), .timeout_ms = -1};
    enum exit_status status = EXIT_USAGE;
    if (choose_timeout(&build) && choose_output(&build) && choose_depfile(&build) &&
        fill_request(&build)) {
        choose_device(&build, session);
        const char *label = given(&build, FLAG_QUIET) ? NULL : "building";
        cupj_result *reply = session_build(session, build.request, build.timeout_ms, label);
        status = deliver(&build, reply);
        cupj_result_free(reply);
    }
    cupj_request_free(build.request);
    free(build.output);
    free(build.depfile);
    return status;
}

static void print_jit_options(void)
{
    print(stdout, "\nJIT options:\n");
    for (size_t i = 0; cupj_jit_name(i); i++)
        print_help_row(cupj_jit_name(i), NULL, cupj_jit_help(i));
}

const struct command build_command = {
    .name = "build",
    .summary = "compile and link sources, PTX and binaries; - is standard input",
    .operands = "FILE...",
    .least_operands = 1,
    .most_operands = ANY_NUMBER,
    .rest = "NVRTC-OPTION...",
    .flags = flags,
    .more_help = print_jit_options,
    .run = run,
};
