#include "client/cli/print.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "util/text.h"

#define HELP_COLUMN 28

void *needed(void *allocation)
{
    if (!allocation) {
        fputs("cupj-client: out of memory\n", stderr);
        exit(EXIT_SERVICE);
    }
    return allocation;
}

static PRINTF_LIKE(1, 0) char *vformatted(const char *format, va_list arguments)
{
    char *text;
    return needed(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *formatted(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = vformatted(format, arguments);
    va_end(arguments);
    return text;
}

/* Frees the text. */
static void put_plain(FILE *stream, char *text, const char *kept)
{
    struct buffer plain = {0};
    text_add_plain(&plain, bytes_of(text), kept);
    fputs(buffer_text(&plain), stream);
    buffer_free(&plain);
    free(text);
}

void print(FILE *stream, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    put_plain(stream, vformatted(format, arguments), "\n\t");
    va_end(arguments);
}

void print_line(FILE *stream, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    put_plain(stream, vformatted(format, arguments), "");
    va_end(arguments);
    fputc('\n', stream);
}

bool complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = vformatted(format, arguments);
    va_end(arguments);
    print(stderr, "cupj-client: %s\n", text);
    free(text);
    return false;
}

struct quantity quantity_of_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT(units); unit++)
        bytes /= 1024;
    struct quantity quantity;
    snprintf(quantity.text, sizeof quantity.text, "%.*f %s", unit > 0, bytes, units[unit]);
    return quantity;
}

struct quantity quantity_of_time(double milliseconds)
{
    static const struct {
        const char *name;
        double milliseconds;
    } units[] = {{"ms", 1}, {"s", 1e3}, {"min", 6e4}, {"h", 36e5}, {"days", 864e5}};
    size_t unit = 0;
    while (unit + 1 < COUNT(units) && milliseconds >= units[unit + 1].milliseconds)
        unit++;
    struct quantity quantity;
    snprintf(quantity.text, sizeof quantity.text, "%.1f %s",
             milliseconds / units[unit].milliseconds, units[unit].name);
    return quantity;
}

void print_help_row(const char *name, const char *value, const char *help)
{
    print(stdout, "  %s %-*s%s\n", name, HELP_COLUMN - 2 - (int)strlen(name), value ? value : "",
          help);
}

void print_kernels(FILE *stream, const cupj_result *result, size_t image)
{
    static const struct {
        const char *name, *unit;
        long least; /* below this it is not worth the room */
    } figures[] = {
        {"registers", "registers", 0},
        {"shared_bytes", "B shared", 1},
        {"local_bytes", "B local", 1},
        {"constant_bytes", "B constant", 1},
        {"max_threads_per_block", "threads a block at most", 0},
    };
    for (size_t kernel = 0; kernel < cupj_kernel_count(result, image); kernel++) {
        struct buffer line = {0};
        for (size_t i = 0; i < COUNT(figures); i++) {
            long value = cupj_kernel_figure(result, image, kernel, figures[i].name);
            if (value >= figures[i].least)
                buffer_printf(&line, "%c %ld %s", line.size ? ',' : ':', value, figures[i].unit);
        }
        print(stream, "  %s%s\n", cupj_kernel_name(result, image, kernel), buffer_text(&line));
        buffer_free(&line);
    }
}

/* JSON may hold control characters above U+001F, and escaping them our way would spoil it for a
 * program. */
void print_json(const cupj_result *result)
{
    if (isatty(STDOUT_FILENO))
        print(stdout, "%s\n", cupj_result_json(result));
    else
        puts(cupj_result_json(result));
}

enum exit_status exit_status_of(cupj_status failure)
{
    if (failure == CUPJ_COMPILE_FAILED || failure == CUPJ_LINK_FAILED)
        return EXIT_BAD_CODE;
    return failure == CUPJ_BAD_REQUEST || failure == CUPJ_TOO_LARGE ? EXIT_USAGE : EXIT_SERVICE;
}

enum exit_status print_status(const cupj_result *result)
{
    const char *log = cupj_result_log(result), *hint = cupj_result_hint(result);
    cupj_status status = cupj_result_status(result);
    if (log[0])
        print(stderr, "%s%s", log, log[strlen(log) - 1] == '\n' ? "" : "\n");
    if (status == CUPJ_OK)
        return EXIT_DONE;
    complain("%s: %s", cupj_status_name(status), cupj_result_message(result));
    if (hint[0])
        print(stderr, "hint: %s\n", hint);
    return exit_status_of(status);
}

#define QUIET_MS 1000
#define WIPE_LINE "\r\033[K"

struct progress progress_begin(const char *label)
{
    return (struct progress){.label = label, .began_at = clock_ms()};
}

int progress_show(void *context, size_t done, size_t count)
{
    struct progress *progress = context;
    int64_t elapsed_ms = clock_ms() - progress->began_at;
    if (elapsed_ms < QUIET_MS || done == count || !isatty(STDERR_FILENO))
        return 0;
    fputs(WIPE_LINE, stderr);
    print(stderr, "%.60s: %s", progress->label, quantity_of_time((double)elapsed_ms).text);
    progress->shown = true;
    return 0;
}

void progress_show_bar(struct progress *progress, size_t done, size_t count)
{
    static const char full[] = "##############################";
    const size_t width = sizeof full - 1;
    if (!isatty(STDERR_FILENO))
        return;
    fputs(WIPE_LINE, stderr);
    print(stderr, "%s [%-*.*s] %zu of %zu", progress->label, (int)width,
          (int)(width * done / count), full, done, count);
    progress->shown = true;
}

void progress_end(struct progress *progress)
{
    if (progress->shown)
        fputs(WIPE_LINE, stderr);
    progress->shown = false;
}
