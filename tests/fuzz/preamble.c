/* The reader of what a source opens with, and the jobs that are cut from that. */
#include "daemon/job/kind.h"
#include "daemon/pch/cut.h"
#include "tests/fuzz/fuzz.h"

static bool is_short(const void *context, const char *name)
{
    (void)context;
    return !name[1];
}

static void check_stop(const struct job *job, const struct preamble *preamble,
                       const struct stop *stop)
{
    struct bytes source = job->parts[0].data;
    size_t line = 1;
    for (size_t at = 0; at < stop->offset; at++)
        line += source.data[at] == '\n';
    REQUIRE(source.data[stop->offset - 1] == '\n' && stop->line == line);

    struct cut cut = cut_at(preamble, stop, is_short, NULL);
    touch(cut_maker_job(&cut, job)->parts[0].data);
    struct job *user = cut_user_job(&cut, job, bytes_of(""));
    struct bytes rest = bytes_after(source, stop->offset),
                 rewritten = shortcut_apply(user->shortcut, user)->parts[0].data;
    REQUIRE(rewritten.size >= rest.size &&
            bytes_equal(bytes_after(rewritten, rewritten.size - rest.size), rest));
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct job *job = job_new(arena_new(), JOB_COMPILE, 1);
    job->parts[0] = (struct part){.name = "/src/k.cu", .data = {data, size}};
    strings_add(&job->options, job->arena, "-DLONG=1");
    struct preamble preamble = preamble_of(job);
    for (size_t i = 0; i < preamble.stop_count; i++) {
        REQUIRE(preamble.stops[i].offset > (i ? preamble.stops[i - 1].offset : 0));
        check_stop(job, &preamble, &preamble.stops[i]);
    }
    arena_release(job->arena);
    return 0;
}
