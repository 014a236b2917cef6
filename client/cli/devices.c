#include "client/cli/command.h"

enum {
    FLAG_JSON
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

static void show(const struct reply *reply)
{
    const cJSON *devices = json_member(reply->json, "devices"), *device;
    cJSON_ArrayForEach (device, devices)
        show_device(device);
    if (cJSON_GetArraySize(devices) == 0)
        print(stdout, "no GPU: %s\n", json_text(reply->json, "problem"));
}

static enum exit_status run(struct session *session, const struct arguments *arguments)
{
    struct reply reply = session_ask(session, "devices");
    return reply_finish(&reply, arguments_value(arguments, &flags[FLAG_JSON]), show);
}

const struct command devices_command = {
    .name = "devices",
    .summary = "list the daemon's GPUs",
    .flags = flags,
    .run = run,
};
