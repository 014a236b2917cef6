/* libc's calls that start a program. gcc and the shells make them in the child of vfork(). */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/preload/tools/trace/hook.h"
#include "client/preload/tools/trace/observe.h"
#include "client/preload/tools/trace/process.h"

#define SHELL "/bin/sh"

/* `times` is 1 before the call, and -1 after one that started nothing. */
static void expect(const char *path, int times)
{
    observe(PROBE_PROGRAM, AT_FDCWD, path);
    observe(PROBE_KIND, AT_FDCWD, path);
    struct notes *notes = process_enter();
    if (notes) {
        notes->untraced += (uint64_t)times * notes_token(path);
        process_leave();
    }
}

/* Where libc will find `file`. Each place that it tries is noted by the hook of access(). */
static const char *search(const char *file, char path[PATH_MAX])
{
    if (strchr(file, '/'))
        return file;
    for (const char *list = getenv("PATH"); list;) {
        int size = (int)strcspn(list, ":");
        snprintf(path, PATH_MAX, "%.*s%s%s", size, list, size ? "/" : "", file);
        if (access(path, X_OK) == 0)
            return path;
        list = list[size] ? list + size + 1 : NULL;
    }
    return file;
}

/* Each of these gives 0 if it returns having started the program. */
#define EXEC_HOOK(name, is_searched, arguments, ...)                                               \
    HOOK(int, name, __VA_ARGS__)                                                                   \
    {                                                                                              \
        char found[PATH_MAX];                                                                      \
        const char *path = (is_searched) ? search(file, found) : file;                             \
        expect(path, 1);                                                                           \
        int failure = NEXT(name) arguments;                                                        \
        if (failure)                                                                               \
            expect(path, -1);                                                                      \
        return failure;                                                                            \
    }

#define SEARCHED true
#define AS_GIVEN false

/* clang-format off */
EXEC_HOOK(execv, AS_GIVEN, (file, words), const char *file, char **words)
EXEC_HOOK(execvp, SEARCHED, (file, words), const char *file, char **words)
EXEC_HOOK(execve, AS_GIVEN, (file, words, variables),
          const char *file, char **words, char **variables)
EXEC_HOOK(posix_spawn, AS_GIVEN, (pid, file, actions, settings, words, variables),
          pid_t *pid, const char *file, void *actions, void *settings, char **words, char **variables)
EXEC_HOOK(posix_spawnp, SEARCHED, (pid, file, actions, settings, words, variables),
          pid_t *pid, const char *file, void *actions, void *settings, char **words, char **variables)
/* clang-format on */

HOOK(int, system, const char *command)
{
    expect(SHELL, 1);
    return NEXT(system)(command);
}

HOOK(FILE *, popen, const char *command, const char *mode)
{
    expect(SHELL, 1);
    return NEXT(popen)(command, mode);
}

/* No destructor runs after this. */
HOOK(void, _exit, int status)
{
    (void)next__exit;
    process_end(false);
    _Exit(status);
}
