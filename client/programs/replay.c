#include "client/programs/replay.h"

#include <fcntl.h>
#include <unistd.h>

#include "client/lib/status.h"

static bool write_file(const char *path, struct bytes content, struct error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    bool written = fd >= 0 && bytes_write(fd, content);
    if (fd >= 0 && close(fd) != 0)
        written = false;
    return written || error_set(error, CODE_UNAVAILABLE, "cannot write %s: %m", path);
}

bool replay(const struct command *command, const struct message *reply, struct error *error)
{
    const cJSON *members = json_member(reply->json, "outputs");
    struct buffer texts[PROGRAM_OUTPUT_COUNT] = {0};
    struct bytes outputs[PROGRAM_OUTPUT_COUNT];
    bool done = true;
    for (int i = 0; i < PROGRAM_OUTPUT_COUNT && done; i++) {
        done =
            message_raw_blob(reply, json_member(members, program_output_words[i]), &outputs[i]) ||
            error_nonsense(error, "a result that lacks an output");
        if (done && i != PROGRAM_CODE) {
            names_unmask(&command->names, outputs[i], &texts[i]);
            outputs[i] = buffer_bytes(&texts[i]);
            done = !texts[i].failed || error_no_memory(error);
        }
    }
    if (done && command->replaces_code)
        unlink(command->files[PROGRAM_CODE]);
    for (int i = PROGRAM_FILE_COUNT - 1; i >= 0 && done; i--)
        done = !command->files[i][0] || write_file(command->files[i], outputs[i], error);
    if (done) {
        bytes_write(STDOUT_FILENO, outputs[PROGRAM_STDOUT]);
        bytes_write(STDERR_FILENO, outputs[PROGRAM_STDERR]);
    }
    for (int i = 0; i < PROGRAM_OUTPUT_COUNT; i++)
        buffer_free(&texts[i]);
    return done;
}
