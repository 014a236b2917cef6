/* If this process is an nvcc or a ptxas, hands it to libcupj-programs.so before its main() begins.
 * Any other program pays for one readlink(). */
#include <dlfcn.h>
#include <fnmatch.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/base/libc.h"
#include "client/dropin/report.h"
#include "client/dropin/route.h"
#include "client/dropin/tally.h"
#include "client/programs/serve.h"
#include "client/trace/notes.h"

static int program_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    for (int program = 0; slash && program < PROGRAM_COUNT; program++) {
        size_t size = strlen(program_words[program]);
        if (strncmp(slash + 1, program_words[program], size) == 0 &&
            fnmatch(PROGRAM_SUFFIX, slash + 1 + size, FNM_EXTMATCH) == 0)
            return program;
    }
    return -1;
}

static _Noreturn void end_like(int status)
{
    if (WIFSIGNALED(status)) {
        /* If a core was due, the child has left it. */
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(WTERMSIG(status), SIG_DFL);
        raise(WTERMSIG(status));
    }
    _exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

static void serve(enum program_kind program, const char *path, char **words)
{
    Dl_info self;
    char real[PATH_MAX], library[PATH_MAX + 32], tracer[PATH_MAX + 32];
    if (!dladdr((void *)serve, &self) || !realpath(self.dli_fname, real))
        return;
    const char *folder = dirname(real);
    snprintf(library, sizeof library, "%s/libcupj-programs.so", folder);
    snprintf(tracer, sizeof tracer, "%s/libcupj-trace.so", folder);
    void *handle = access(tracer, R_OK) == 0 ? dlopen(library, RTLD_NOW | RTLD_LOCAL) : NULL;
    serve_function *serve_program = handle ? dlsym(handle, "cupj_serve_program") : NULL;

    struct tally *tally = tally_open();
    struct invocation invocation = {
        program, path, words, self.dli_fname, tracer, !tally || clock_ms() >= tally->shunned_until};
    struct verdict verdict = {VERDICT_GO_ON, .source = "?",
                              .not_kept = {CODE_UNAVAILABLE, "cupj's libraries cannot be loaded"}};
    if (serve_program)
        serve_program(&invocation, &verdict);
    if (tally && verdict.daemon_hung)
        tally->shunned_until = clock_ms() + SHUN_MS;
    if (verdict.state != VERDICT_NO_COMPILE)
        report_program(program, &verdict, tally);
    if (verdict.state == VERDICT_RAN || verdict.state == VERDICT_SERVED)
        end_like(verdict.status);
}

__attribute__((constructor)) static void begin(int count, char **words)
{
    (void)count;
    if (!libc_is_ours())
        return;
    char path[PATH_MAX];
    ssize_t size = readlink("/proc/self/exe", path, sizeof path - 1);
    path[size > 0 ? size : 0] = '\0';
    int program = program_of(path);
    /* The child that does the work gets here too if /etc/ld.so.preload names the drop-in. */
    if (program >= 0 && !secure_getenv(NOTES_VARIABLE))
        serve(program, path, words);
}
