#include "daemon/worker/work.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/worker/forks.h"
#include "proto/protocol.h"
#include "util/random_name.h"

static bool capturing; /* until then, standard error is the daemon's log */

uint64_t work_clock_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

struct work work_begin(struct job *job)
{
    return (struct work){.job = job, .outcome = {.message = "", .hint = ""}, .pch = -1};
}

bool work_fail(struct work *work, enum code code, const char *format, ...)
{
    char message[700];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    work->outcome.code = code;
    work->outcome.message = arena_text(work->job->arena, bytes_of(message));
    return false;
}

bool work_hint(struct work *work, const char *hint)
{
    work->outcome.hint = hint;
    return false;
}

char *work_output(struct work *work, enum output output, size_t size)
{
    char *room = arena_zeroed(work->job->arena, size + 1, 1);
    work->outcome.type = output;
    work->outcome.image = (struct bytes){room, size};
    return room;
}

void work_log(struct work *work, struct bytes text)
{
    for (size_t size; text.size; text = bytes_after(text, size + 1)) {
        size = strnlen(text.data, text.size);
        buffer_add(&work->log, text.data, size);
        if (size && text.data[size - 1] != '\n')
            buffer_add_char(&work->log, '\n');
    }
}

bool work_capture_printed(void)
{
    int printed = forks_own_file(FORK_PRINTED);
    capturing = dup2(printed, STDOUT_FILENO) >= 0 && dup2(printed, STDERR_FILENO) >= 0;
    return capturing;
}

void work_forget_printed(void)
{
    if (ftruncate(STDERR_FILENO, 0) == 0)
        lseek(STDERR_FILENO, 0, SEEK_SET);
}

bool work_log_printed(struct work *work)
{
    if (!capturing)
        return false;
    struct buffer printed = {0};
    fflush(stdout);
    lseek(STDERR_FILENO, 0, SEEK_SET);
    buffer_read(&printed, STDERR_FILENO, LIMIT_LINE_BYTES);
    work_forget_printed();
    work_log(work, buffer_bytes(&printed));
    bool any = printed.size > 0;
    buffer_free(&printed);
    return any;
}

bool outcome_shows(const struct outcome *outcome, struct bytes text)
{
    bool found = code_shows(outcome->image, text);
    for (size_t i = 0; i < outcome->named_count && !found; i++)
        found = code_shows(outcome->named[i].data, text);
    return found;
}
