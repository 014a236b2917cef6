#include "daemon/server/reply.h"

#include <openssl/evp.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/strings.h"
#include "daemon/toolkit/toolkits.h"

struct writer reply_begin(const char *id, const struct error *error)
{
    struct writer writer = {0};
    bool failed = error && error->code != CODE_OK;
    writer_open(&writer, NULL, '{');
    writer_json(&writer, "id", bytes_of(id));
    writer_bool(&writer, "ok", !failed);
    if (failed) {
        writer_open(&writer, "error", '{');
        writer_text(&writer, "code", code_words[error->code]);
        writer_text(&writer, "message", error->message);
        if (error->hint[0])
            writer_text(&writer, "hint", error->hint);
        writer_close(&writer, '}');
    }
    return writer;
}

struct buffer reply_failure(const char *id, const struct error *error)
{
    struct writer writer = reply_begin(id, error);
    return writer_finish(&writer);
}

struct buffer reply_stopping(const char *id, const struct error *error)
{
    struct writer writer = reply_begin(id, error);
    writer_bool(&writer, "stopping", true);
    return writer_finish(&writer);
}

/* Writes major * 100 + minor as "major.minor", after `prefix`. */
static void reply_version(struct writer *writer, const char *key, const char *prefix,
                          unsigned version)
{
    char text[64];
    snprintf(text, sizeof text, "%s%u.%u", prefix, version / 100, version % 100);
    writer_text(writer, key, text);
}

static void write_data(struct writer *writer, const char *key, struct bytes data, bool raw)
{
    if (raw) {
        writer_blob(writer, key, data);
        return;
    }
    writer_json(writer, key, bytes_of("{\"base64\":\""));
    char *room = buffer_reserve(&writer->line, (data.size + 2) / 3 * 4);
    if (room)
        writer->line.size +=
            (size_t)EVP_EncodeBlock((uint8_t *)room, (const uint8_t *)data.data, (int)data.size);
    buffer_add_text(&writer->line, "\"}");
}

static void write_figures(struct writer *writer, const struct kernel *kernel)
{
    writer_number(writer, "registers", kernel->registers);
    writer_number(writer, "shared_bytes", kernel->shared_bytes);
    writer_number(writer, "local_bytes", kernel->local_bytes);
    writer_number(writer, "constant_bytes", kernel->constant_bytes);
}

static void write_kernels(struct writer *writer, struct kernels kernels,
                          const struct step *verification)
{
    struct reader verified = {verification ? verification->entry->outcome.image : bytes_of(""),
                              false};
    writer_open(writer, "kernels", '[');
    for (const struct kernel *kernel = kernels.items; kernels.count--; kernel++) {
        writer_open(writer, NULL, '{');
        writer_text(writer, "name", kernel->name);
        if (kernel->measured)
            write_figures(writer, kernel);
        if (verification) {
            struct loaded_kernel loaded;
            reader_copy(&verified, &loaded, sizeof loaded);
            writer_open(writer, "driver", '{');
            write_figures(writer,
                          &(struct kernel){NULL, true, loaded.registers, loaded.shared_bytes,
                                           loaded.local_bytes, loaded.constant_bytes});
            writer_number(writer, "max_threads_per_block", loaded.max_threads_per_block);
            writer_close(writer, '}');
        }
        writer_close(writer, '}');
    }
    writer_close(writer, ']');
}

/* Each target lowers the same names, so the first one's compiles do. An expression that is given
 * twice, or to two sources, is answered once. */
static void write_names(struct writer *writer, const struct build *build)
{
    const struct request *request = build->request;
    struct step *const *step = build->steps;
    struct string_set written = {0};
    writer_open(writer, "names", '{');
    for (size_t i = 0; i < request->input_count; i++) {
        if (request->inputs[i].part.type != INPUT_CUDA)
            continue;
        const struct strings *names = &request->inputs[i].names,
                             *lowered = &(*step++)->entry->outcome.lowered;
        for (size_t n = 0; n < names->count && n < lowered->count; n++)
            if (lowered->items[n][0] && string_set_add(&written, names->items[n]))
                writer_text(writer, names->items[n], lowered->items[n]);
    }
    string_set_free(&written);
    writer_close(writer, '}');
}

static void write_images(struct writer *writer, const struct build *build)
{
    if (build->error.code != CODE_OK)
        return;
    write_names(writer, build);
    writer_open(writer, "images", '[');
    for (const struct image *image = build->images; image < build->images + build->image_count;
         image++) {
        writer_open(writer, NULL, '{');
        writer_text(writer, "arch", image->arch);
        writer_text(writer, "type", emit_words[build->request->emit]);
        write_data(writer, "data", image->part.data, build->request->raw);
        write_kernels(writer, image->kernels, image->verification);
        writer_close(writer, '}');
    }
    writer_close(writer, ']');
}

/* NVRTC's own answers, if it ran to an end, successful or not. */
static void write_exact(struct writer *writer, const struct build *build)
{
    const struct request *request = build->request;
    const struct outcome *outcome = build->step_count ? build->steps[0]->outcome : NULL;
    if (!outcome || outcome->code == CODE_WORKER_DIED || outcome->code == CODE_UNAVAILABLE)
        return;
    write_names(writer, build);
    writer_number(writer, "nvrtc_status", outcome->nvrtc_status);
    write_data(writer, "raw_log", outcome->log, request->raw);
    writer_open(writer, "images", '[');
    for (size_t i = 0; i < outcome->named_count; i++) {
        if (!outcome->named[i].data.size)
            continue;
        writer_open(writer, NULL, '{');
        writer_text(writer, "type", outcome->named[i].type);
        write_data(writer, "data", outcome->named[i].data, request->raw);
        writer_close(writer, '}');
    }
    writer_close(writer, ']');
    writer_open(writer, "empty", '[');
    for (size_t i = 0; i < outcome->named_count; i++)
        if (!outcome->named[i].data.size)
            writer_text(writer, NULL, outcome->named[i].type);
    writer_close(writer, ']');
}

static void write_log_and_tools(struct writer *writer, const struct build *build)
{
    struct buffer log = {0};
    bool compiled = false;
    const struct kind *linker = NULL;
    for (size_t i = 0; i < build->step_count; i++) {
        const struct outcome *outcome = build_repeats(build, i) ? NULL : build->steps[i]->outcome;
        for (struct bytes rest = outcome ? outcome->log : bytes_of(""); rest.size;
             rest = bytes_after(rest, strlen(rest.data) + 1))
            buffer_add_text(&log, rest.data);
        const struct kind *kind = kind_of(build->steps[i]->job);
        compiled |= kind->counter == RUNS_COMPILES;
        linker = kind->counter == RUNS_LINKS ? kind : linker;
    }
    writer_string(writer, "log", buffer_bytes(&log));
    buffer_free(&log);

    if (compiled) {
        char compiler[sizeof "NVRTC " + sizeof build->toolkit->report.release];
        stpcpy(stpcpy(compiler, "NVRTC "), build->toolkit->report.release);
        writer_text(writer, "compiler", compiler);
    }
    if (linker && linker->runs_in == IN_SANDBOX)
        reply_version(writer, "linker", "nvJitLink ", build->toolkit->report.linker_version);
    else if (linker)
        reply_version(writer, "linker", "driver ", build->driver->report.version);
}

static void write_summary(struct writer *writer, const struct build *build)
{
    struct summary summary = build_summary(build);
    writer_text(writer, "cache", tier_words[summary.tier]);
    if (summary.tier == TIER_MISS) {
        struct buffer reason = {0};
        build_reason(&summary, &reason);
        writer_string(writer, "reason", buffer_bytes(&reason));
        buffer_free(&reason);
    }
    if (summary.no_pch)
        writer_text(writer, "no_pch", summary.no_pch);
    writer_fraction(writer, "wall_ms", summary.wall_us);
    writer_fraction(writer, "cpu_ms", summary.cpu_us);
}

struct buffer reply_build(const struct build *build)
{
    struct writer writer = reply_begin(build->origin.id, &build->error);
    bool ok = build->error.code == CODE_OK;
    if (ok || build->step_count)
        write_summary(&writer, build);
    write_log_and_tools(&writer, build);
    if (build->warning)
        writer_text(&writer, "warning", build->warning);
    (build->request->exact ? write_exact : write_images)(&writer, build);
    struct buffer paths = {0};
    if (ok && build->request->dependencies) {
        build_dependencies(build, &paths);
        write_data(&writer, "dependencies", buffer_bytes(&paths), build->request->raw);
        writer.line.failed |= paths.failed;
    }
    struct buffer reply = writer_finish(&writer);
    buffer_free(&paths);
    return reply;
}

size_t reply_build_size(const struct build *build)
{
    size_t size = 0;
    for (size_t i = 0; i < build->step_count; i++) {
        const struct outcome *outcome = build->steps[i]->outcome;
        size += outcome ? outcome->log.size : 0;
        for (size_t n = 0; outcome && n < outcome->named_count; n++)
            size += outcome->named[n].data.size;
        if (build->request->dependencies && build->steps[i]->entry)
            size += build->steps[i]->entry->manifest.paths.size;
    }
    for (size_t i = 0; i < build->image_count; i++)
        size += build->images[i].part.data.size;
    return size;
}

/* After a miss, the client has the outputs already. */
struct buffer reply_program(const struct step *step, bool raw)
{
    struct writer writer = reply_begin(step->origin->id, step->error);
    if (step->error)
        return writer_finish(&writer);
    const struct outcome *outcome = step->outcome;
    writer_text(&writer, "cache", tier_words[step->tier]);
    writer_fraction(&writer, "wall_ms", outcome ? outcome->wall_us : 0);
    writer_fraction(&writer, "cpu_ms", outcome ? outcome->cpu_us : 0);
    if (outcome && step->tier != TIER_MISS) {
        writer_open(&writer, "outputs", '{');
        for (size_t i = 0; i < outcome->named_count; i++)
            write_data(&writer, outcome->named[i].type, outcome->named[i].data, raw);
        writer_close(&writer, '}');
    }
    return writer_finish(&writer);
}

struct buffer reply_inspect(const char *id, const struct input *image, struct arena *arena)
{
    struct writer writer = reply_begin(id, NULL);
    writer_text(&writer, "type", input_type_words[image->part.type]);
    writer_open(&writer, "images", '[');
    for (const struct code_unit *unit = image->units; unit; unit = unit->next) {
        writer_open(&writer, NULL, '{');
        writer_text(&writer, "arch", arch_name(unit->arch).text);
        writer_text(&writer, "type", input_type_words[unit->type]);
        if (unit->version)
            reply_version(&writer, "version", "", unit->version);
        if (unit->data.size || unit->whole_program)
            writer_bool(&writer, "relocatable", !unit->whole_program);
        writer_bool(&writer, "compressed", unit->data.size == 0);
        write_kernels(&writer, image_kernels(unit->data, unit->type, arena), NULL);
        writer_close(&writer, '}');
    }
    writer_close(&writer, ']');
    return writer_finish(&writer);
}

static void write_limits(struct writer *writer, const struct config *config,
                         size_t connection_limit)
{
    writer_open(writer, "limits", '{');
#define X(constant, name, value)                                                                   \
    writer_number(writer, name, strcmp(name, "connections") ? (constant) : connection_limit);
    LIMITS(X)
#undef X
    writer_fraction(writer, "job_timeout", config->job_timeout_ms);
    writer_number(writer, "job_memory", config->job_memory);
    writer_number(writer, "user_toolkit_size", config->user_toolkit_size);
    writer_close(writer, '}');
}

void describe_features(struct writer *writer, const struct report *report)
{
    writer_open(writer, "off", '{');
    for (size_t i = 0; i < FEATURE_COUNT; i++)
        if (report->off[i][0])
            writer_text(writer, feature_words[i], report->off[i]);
    writer_close(writer, '}');
}

static void write_report(struct writer *writer, const struct toolkits *toolkits,
                         const struct report *report)
{
    char warning[256];
    writer_text(writer, "version", report->release);
    writer_text(writer, "build_id", report->build_id);
    writer_text(writer, "checksum", report->checksum);
    writer_text(writer, "library", report->library);
    writer_open(writer, "archs", '[');
    for (size_t i = 0; i < report->arch_count; i++)
        writer_text(writer, NULL, arch_name((struct arch){.number = report->archs[i]}).text);
    writer_close(writer, ']');
    writer_bool(writer, "headers", report->has_headers);
    writer_bool(writer, "fatbin", report->has_fatbin);
    writer_bool(writer, "pch", !report->off[FEATURE_PCH][0]);
    describe_features(writer, report);
    if (report->linker_version)
        reply_version(writer, "linker", "", report->linker_version);
    if (report->runtime[0])
        writer_text(writer, "cudadevrt", report->runtime);
    if (driver_is_too_old(toolkits->driver.server, report, false, warning))
        writer_text(writer, "warning", warning);
}

static void write_toolkits(struct writer *writer, struct toolkits *toolkits)
{
    static const char *const states[] = {"loading", "ready", "broken"};
    struct error none;
    const struct toolkit *usual = toolkits_choose(toolkits, NULL, loop_now(), &none);
    writer_open(writer, "toolkits", '[');
    LIST_EACH (toolkit, struct toolkit, link, &toolkits->list) {
        const struct fork_server *server = toolkit->server;
        writer_open(writer, NULL, '{');
        writer_text(writer, "path", toolkit->root);
        writer_text(writer, "state", states[server->state]);
        writer_bool(writer, "default", toolkit == usual);
        if (server->state == FORK_SERVER_BROKEN)
            writer_text(writer, "problem", server->report.problem);
        else if (server->state == FORK_SERVER_READY)
            write_report(writer, toolkits, &server->report);
        writer_close(writer, '}');
    }
    writer_close(writer, ']');
}

void describe_service(struct writer *writer, struct service *service, size_t connection_limit)
{
    writer_number(writer, "protocol", PROTOCOL_VERSION);
    writer_number(writer, "revision", PROTOCOL_REVISION);
    writer_text(writer, "version", CUPJ_VERSION);
    writer_number(writer, "pid", (uint64_t)getpid());
    writer_number(writer, "uid", geteuid());
    write_limits(writer, service->config, connection_limit);
    write_toolkits(writer, &service->toolkits);
    writer_bool(writer, "user_toolkits", service->config->user_toolkits);

    const struct fork_server *driver = service->toolkits.driver.server;
    writer_open(writer, "driver", '{');
    if (driver->state == FORK_SERVER_READY)
        reply_version(writer, "version", "", driver->report.version);
    else
        writer_text(writer, "problem",
                    driver->state == FORK_SERVER_LOADING ? "still loading"
                                                         : driver->report.problem);
    writer_close(writer, '}');
}

void describe_devices(struct writer *writer, const struct service *service)
{
    const struct gpus *gpus = &service->gpus;
    writer_open(writer, "devices", '[');
    for (size_t i = 0; i < gpus->count; i++) {
        const struct device *device = &gpus->devices[i];
        bool held = pool_holds_context(&service->pool, device->uuid);
        writer_open(writer, NULL, '{');
        writer_text(writer, "name", device->name);
        writer_text(writer, "uuid", device->uuid);
        writer_text(writer, "arch", arch_name((struct arch){.number = device->arch}).text);
        writer_number(writer, "memory_bytes", device->memory_bytes);
        writer_number(writer, "multiprocessors", device->multiprocessors);
        writer_number(writer, "max_threads_per_block", device->max_threads_per_block);
        writer_number(writer, "max_shared_bytes_per_block", device->max_shared_bytes_per_block);
        writer_number(writer, "max_registers_per_block", device->max_registers_per_block);
        writer_bool(writer, "exclusive", device->exclusive);
        writer_text(writer, "context",
                    service->config->gpu == GPU_OFF ? "off"
                    : held                          ? "held"
                                                    : "none");
        writer_close(writer, '}');
    }
    writer_close(writer, ']');
    if (!gpus->count)
        writer_text(writer, "problem", gpus->problem);
}
