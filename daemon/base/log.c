#include "daemon/base/log.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/text.h"

void log_line(const char *format, ...)
{
    /* Escaped, this still fits the 4096 bytes that a writable pipe takes at once. */
    char text[1000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    struct buffer line = {0};
    buffer_add_text(&line, "cupjd: ");
    text_add_plain(&line, bytes_of(text), "");
    buffer_add_char(&line, '\n');
    /* A log that nobody reads must not stop the service, so the line is dropped instead. */
    struct pollfd log = {STDERR_FILENO, POLLOUT, 0};
    if (poll(&log, 1, 0) == 1 && write(STDERR_FILENO, line.data, line.size) < 0)
        line.failed = true;
    buffer_free(&line);
}
