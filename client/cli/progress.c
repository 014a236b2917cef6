#include "client/cli/progress.h"

#include <unistd.h>

#include "client/base/clock.h"
#include "client/cli/print.h"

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
