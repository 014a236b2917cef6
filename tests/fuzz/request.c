/* A client's message, from its bytes to a plan or a reply. The input is a line and its blobs. */
#include "daemon/build/plan.h"
#include "daemon/server/decode.h"
#include "daemon/server/json_check.h"
#include "daemon/server/reply.h"
#include "tests/fuzz/fuzz.h"
#include "util/text.h"

static const struct report full_toolkit = {
    .version = 1300,
    .linker_version = 1300,
    .ptx_version = 900,
    .ltoir_version = 200,
    .has_fatbin = true,
    .archs = {75, 80, 90, 100, 120},
    .arch_count = 5,
};
static const struct report bare_toolkit = {.version = 1200, .archs = {80, 90}, .arch_count = 2};
static const struct report driver = {.version = 1301};

static struct device devices[] = {
    {.uuid = "GPU-0", .arch = 90, .exclusive = true},
    {.uuid = "GPU-1", .arch = 90},
    {.uuid = "GPU-2", .arch = 80},
};
static const struct gpus some_gpus = {.devices = devices, .count = COUNT(devices)};
static const struct gpus no_gpus = {.problem = "there is no driver"};

static const struct resources nodes[] = {
    {.toolkit = &full_toolkit, .driver = &driver, .gpus = &some_gpus, .contexts = true},
    {.toolkit = &full_toolkit, .driver = &driver, .gpus = &no_gpus},
    {.toolkit = &bare_toolkit, .driver = &driver, .gpus = &some_gpus, .contexts = true},
};

/* Whatever was asked, the reply is one line of JSON, in UTF-8. Takes `reply`. */
static void check_reply(struct buffer reply)
{
    struct bytes rest = buffer_bytes(&reply), line = bytes_take_line(&rest);
    struct message message;
    REQUIRE(utf8_valid(line));
    REQUIRE(message_parse(&message, line, &(struct error){0}));
    REQUIRE(message.blob_size == rest.size);
    message_free(&message);
    buffer_free(&reply);
}

static void check_refusal(const char *id, const struct error *error)
{
    REQUIRE(error->code != CODE_OK && error->message[0]);
    struct writer writer = reply_begin(id, error);
    check_reply(writer_finish(&writer));
}

/* A worker can read every job that is planned. */
static void check_job(const struct job *job)
{
    struct buffer frame = job_frame(job);
    REQUIRE(job_decode(bytes_after(buffer_bytes(&frame), sizeof(struct frame)), job->arena));
    buffer_free(&frame);
}

static void check_plan(const char *id, const struct request *request,
                       const struct resources *resources)
{
    struct plan plan = {.request = request, .resources = *resources};
    struct error error = {0};
    if (request->exact) {
        exact_plan(&plan);
    } else if (!plan_make(&plan, &error)) {
        check_refusal(id, &error);
        return;
    }
    REQUIRE(plan.target_count > 0);
    for (size_t t = 0; t < plan.target_count; t++)
        for (size_t i = 0; i < request->input_count; i++)
            if (plan.targets[t].compiles[i])
                check_job(plan.targets[t].compiles[i]);
}

static void check_command(const char *id, struct message *message, struct arena *arena)
{
    struct command command = {0};
    struct error error = {0};
    if (!decode_command(message, arena, &command, &error))
        check_refusal(id, &error);
    else if (command.op == OP_INSPECT)
        check_reply(reply_inspect(id, &command.image, arena));
    else if (command.op == OP_BUILD)
        for (size_t i = 0; i < COUNT(nodes); i++)
            check_plan(id, &command.build, &nodes[i]);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct arena *arena = arena_new();
    struct bytes blobs = {data, size}, line = bytes_take_line(&blobs);
    char *text = guarded_copy(arena, line);
    char id[JSON_ID_SIZE];
    struct message message = {0};
    struct error error = {0};

    if (!json_check_line(text, &line.size, id, &error) ||
        !message_parse(&message, (struct bytes){text, line.size}, &error)) {
        check_refusal(id, &error);
    } else if (message.blob_size <= blobs.size) {
        message.blobs = guarded_copy(arena, (struct bytes){blobs.data, message.blob_size});
        check_command(id, &message, arena);
    }
    message_free(&message);
    arena_release(arena);
    return 0;
}
