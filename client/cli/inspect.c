#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/command.h"

enum {
    FLAG_JSON
};

static const struct flag flags[] = {
    [FLAG_JSON] = {"--json", NULL, "print the reply"},
    {0},
};

static void show(const struct reply *reply)
{
    const cJSON *images = json_member(reply->json, "images"), *image;
    size_t index = 0;
    print(stdout, "%s\n", json_text(reply->json, "type"));
    cJSON_ArrayForEach (image, images) {
        const char *version = json_text(image, "version");
        print(stdout, "%s %s%s%s%s%s\n", json_text(image, "arch"), json_text(image, "type"),
              version[0] ? ", version " : "", version,
              cJSON_IsTrue(json_member(image, "relocatable")) ? ", relocatable" : "",
              cJSON_IsTrue(json_member(image, "compressed")) ? ", compressed" : "");
        print_kernels(stdout, reply->result, index++);
    }
}

static bool read_file(const char *path, struct buffer *contents)
{
    int fd = strcmp(path, "-") == 0 ? STDIN_FILENO : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    bool read = (fd >= 0 && buffer_read(contents, fd, LIMIT_REQUEST_BYTES)) ||
                complain("cannot read %s: %m", path);
    if (fd > STDIN_FILENO)
        close(fd);
    return read;
}

static enum exit_status run(struct session *session, const struct arguments *arguments)
{
    struct buffer contents = {0};
    enum exit_status status = EXIT_USAGE;
    if (read_file(arguments->operands[0], &contents)) {
        struct reply reply = session_call(session, "inspect", "data", buffer_bytes(&contents));
        status = reply_finish(&reply, arguments_value(arguments, &flags[FLAG_JSON]), show);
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
    .run = run,
};
