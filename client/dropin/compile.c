#include "client/dropin/compile.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/dropin/real.h"
#include "proto/text.h"

enum {
    HANG_MS = 1000,     /* a call that took this long to find the daemon of no use ... */
    SHUN_MS = 60 * 1000 /* ... is not made again for this long */
};

static _Atomic int64_t shunned_until;

static bool is_on(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

static void say(const struct program *program, const char *where, const char *why)
{
    struct buffer line = {0}, plain = {0};
    buffer_printf(&line, "cupj[%d]: %s: %s (%s)", getpid(),
                  program && program->name ? program->name : "?", where, why);
    text_add_plain(&plain, buffer_bytes(&line), "");
    fprintf(stderr, "%s\n", buffer_text(&plain));
    buffer_free(&line);
    buffer_free(&plain);
}

static int ask_callback(void *context, size_t done, size_t count)
{
    (void)done, (void)count;
    const struct program *program = context;
    return program->callback && program->callback(program->payload, NULL);
}

static const char *find_obstacle(struct program *program, int count, const char *const *options)
{
    if (!program)
        return libcupj() ? "the drop-in does not know this program"
                         : "libcupj.so.1 cannot be loaded";
    if (program->obstacle)
        return program->obstacle;
    if (getenv("NVRTC_APPEND_FLAGS"))
        return "NVRTC_APPEND_FLAGS is set";
    if (!real()->build_id[0])
        return "this NVRTC has no build id";
    if (clock_ms() < shunned_until)
        return "the daemon hung a moment ago";
    return program_keep_options(program, count, options) ? NULL : "out of memory";
}

static void ask_daemon(struct program *program)
{
    const struct libcupj *cupj = libcupj();
    for (int i = 0; i < program->option_count; i++)
        cupj->add_option(program->request, program->options[i]);
    int64_t start = clock_ms();
    const cupj_request *request = program->request;
    cupj_status status =
        cupj->build_many(cupj->client, &request, 1, -1, ask_callback, program, &program->result);
    if (status == CUPJ_UNAVAILABLE && clock_ms() - start >= HANG_MS)
        shunned_until = clock_ms() + SHUN_MS;
}

static int fall_back(nvrtc_handle handle, struct program *program, int count,
                     const char *const *options, const char *why)
{
    bool required = is_on("CUPJ_REQUIRE");
    if (required || is_on("CUPJ_DEBUG"))
        say(program, required ? "failed, as the daemon is required" : "in this process", why);
    return required ? NVRTC_ERROR_INTERNAL_ERROR
                    : REAL(nvrtcCompileProgram, handle, count, options);
}

void compile_catch_up(struct program *program, const char *why)
{
    if (!program)
        return;
    if (program->served && is_on("CUPJ_DEBUG"))
        say(program, "again in this process", why);
    if (program->served)
        REAL(nvrtcCompileProgram, program->handle, program->option_count,
             (const char *const *)program->options);
    program->served = false;
    program->obstacle = why;
}

static bool are_arguments(nvrtc_handle handle, int count, const char *const *options)
{
    for (int i = 0; i < count; i++)
        if (!options || !options[i])
            return false;
    return handle && count >= 0;
}

/* Where the real library will stop before it compiles anything, it gives its own answer for
 * nothing, and that is no fallback: for wrong arguments, a wrong option, or a cancelled compile. */
int compile(nvrtc_handle handle, int count, const char *const *options)
{
    static const char *const again = "the program is compiled a second time";
    struct program *program = program_find(handle);
    if (program && (program->options || !are_arguments(handle, count, options)))
        compile_catch_up(program, again);
    if (!are_arguments(handle, count, options) || (program && ask_callback(program, 0, 0)))
        return REAL(nvrtcCompileProgram, handle, count, options);
    const char *obstacle = find_obstacle(program, count, options);
    if (obstacle)
        return fall_back(handle, program, count, options, obstacle);

    const struct libcupj *cupj = libcupj();
    ask_daemon(program);
    int status = cupj->result_nvrtc_status(program->result);
    bool cancelled = ask_callback(program, 0, 0);
    program->served = !cancelled && (status == NVRTC_SUCCESS || status == NVRTC_ERROR_COMPILATION);
    if (!program->served && (cancelled || status >= 0))
        return REAL(nvrtcCompileProgram, handle, count, options);
    if (!program->served)
        return fall_back(handle, program, count, options, cupj->result_message(program->result));
    if (is_on("CUPJ_DEBUG"))
        say(program, "by the daemon", cupj->result_cache(program->result));
    return status;
}
