#include "daemon/base/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "util/text.h"

enum {
    PATIENCE_NS = 250 * 1000 * 1000
};

/* A thread does the writing, since the log may be a pipe that nobody reads or a file on a disk that
 * has stalled. It has `line` for as long as that is not empty. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool started, to_journal;
    struct buffer line;
    struct buffer worst;
    int worst_priority;
} writer = {.worst_priority = LOG_DEBUG,
            .mutex = PTHREAD_MUTEX_INITIALIZER,
            .changed = PTHREAD_COND_INITIALIZER};

static void *write_lines(void *unused)
{
    pthread_mutex_lock(&writer.mutex);
    for (;;) {
        while (!writer.line.size)
            pthread_cond_wait(&writer.changed, &writer.mutex);
        pthread_mutex_unlock(&writer.mutex);
        bool failed =
            TEMP_FAILURE_RETRY(write(STDERR_FILENO, writer.line.data, writer.line.size)) < 0;
        (void)failed; /* there is nobody to tell */
        pthread_mutex_lock(&writer.mutex);
        writer.line.size = 0;
        pthread_cond_broadcast(&writer.changed);
    }
    return unused;
}

/* Under the mutex. */
static void await_writer(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += (deadline.tv_nsec + PATIENCE_NS) / 1000000000;
    deadline.tv_nsec = (deadline.tv_nsec + PATIENCE_NS) % 1000000000;
    if (!writer.started)
        writer.started = pthread_create(&(pthread_t){0}, NULL, write_lines, NULL) == 0;
    pthread_cond_broadcast(&writer.changed);
    while (writer.line.size &&
           pthread_cond_timedwait(&writer.changed, &writer.mutex, &deadline) == 0)
        continue;
}

/* The variable is inherited, so it counts only while it names the stream that stderr still is. */
static bool is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char own[48];
    if (!stream || fstat(STDERR_FILENO, &status) != 0)
        return false;
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(stream, own) == 0;
}

void log_at(int priority, const char *format, ...)
{
    /* Escaped, this still fits the 4096 bytes that a writable pipe takes at once. */
    char text[1000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&writer.mutex);
    if (priority <= writer.worst_priority) {
        writer.worst_priority = priority;
        writer.worst.size = 0;
        text_add_plain(&writer.worst, bytes_of(text), "");
    }
    if (!writer.started)
        writer.to_journal = is_journal();
    if (!writer.line.size) {
        if (writer.to_journal)
            buffer_printf(&writer.line, "<%d>", priority);
        else
            buffer_add_text(&writer.line, "cupjd: ");
        text_add_plain(&writer.line, bytes_of(text), "");
        buffer_add_char(&writer.line, '\n');
        await_writer();
    }
    pthread_mutex_unlock(&writer.mutex);
}

const char *log_worst(void)
{
    return buffer_text(&writer.worst);
}
