#include "daemon/server/describe.h"

#include <string.h>
#include <unistd.h>

#include "daemon/server/reply.h"
#include "daemon/toolkit/choice.h"
#include "daemon/toolkit/driver_age.h"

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
