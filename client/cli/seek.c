#include "client/cli/seek.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/print.h"
#include "proto/protocol.h"

/* What a program prints. It gets no input, and its complaints are not the user's business. */
static struct buffer output_of(const char *const *command)
{
    struct buffer output = {0};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return output;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t pid;
    bool spawned =
        posix_spawnp(&pid, command[0], &actions, NULL, (char *const *)command, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    buffer_read(&output, ends[0], MIB);
    close(ends[0]);
    if (spawned)
        waitpid(pid, NULL, 0);
    return output;
}

/* Only the interpreter knows its path: it may be a shim, a wrapper, or a virtual environment's
 * link. */
static bool ask_python(struct search *search, const char *python)
{
    struct buffer output = output_of((const char *[]){
        python, "-c", "import sys; print(*sys.path, sys.prefix, sep='\\n')", NULL});
    char *rest = (char *)buffer_text(&output), *prefix = NULL;
    for (char *line; output.size && (line = strtok_r(rest, "\n", &rest)); prefix = line)
        locate_wheel(search, line);
    locate_in(search, prefix, "lib");
    buffer_free(&output);
    return search->found[0];
}

static bool ask_loader(struct search *search, const char *program)
{
    struct buffer output = output_of((const char *[]){"ldd", program, NULL});
    char *line = strstr(buffer_text(&output), "\tlibnvrtc.so.");
    char *path = line ? strstr(line, "=> /") : NULL, *end = path ? strstr(path, " (0x") : NULL;
    if (end && end < strchrnul(line, '\n')) {
        *end = '\0';
        if (!realpath(path + strlen("=> "), search->found))
            search->found[0] = '\0';
    }
    buffer_free(&output);
    return search->found[0];
}

/* Finds `word` as execvp() would. */
static bool find_program(const char *word, char path[PATH_MAX])
{
    struct stat status;
    const char *list = strchr(word, '/') ? "" : getenv("PATH");
    for (const char *at = list; at; at = *strchrnul(at, ':') ? strchr(at, ':') + 1 : NULL) {
        int size = (int)strcspn(at, ":");
        snprintf(path, PATH_MAX, "%.*s%s%s", size, at, size ? "/" : "", word);
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0)
            return true;
    }
    return false;
}

/* Whether it is python, python3 or python3.12, and not python-something. */
static bool is_python(const char *word)
{
    const char *name = basename(word);
    return text_starts_with(name, "python") && !name[6 + strspn(name + 6, "0123456789.")];
}

static bool ask_word(struct search *search, const char *word, bool *saw_script)
{
    char path[PATH_MAX], start[256] = "", *rest = start + 2;
    if (!find_program(word, path))
        return false;
    if (is_python(word))
        return ask_python(search, path);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool script = fd >= 0 && read(fd, start, sizeof start - 1) > 2 && text_starts_with(start, "#!");
    if (fd >= 0)
        close(fd);
    if (!script)
        return ask_loader(search, path);
    *saw_script = true;
    *strchrnul(start, '\n') = '\0';
    for (char *piece; (piece = strtok_r(rest, " \t\r", &rest));)
        if (is_python(piece))
            return ask_python(search, piece);
    return false;
}

static bool take_named(struct search *search, const char *named)
{
    struct stat status;
    if (stat(named, &status) == 0 && S_ISREG(status.st_mode))
        return realpath(named, search->found) != NULL;
    return locate_in(search, named, "{.,lib64,lib,lib/python3*/site-packages/nvidia/*/lib}") ||
           locate_wheel(search, named);
}

/* Each word is looked at, since the program may stand behind env, mpirun or sh -c. */
bool seek_nvrtc(struct search *search, const char *named, char *const *command)
{
    *search = (struct search){.soname = "libnvrtc.so.1[23]"};
    if (named && *named)
        return take_named(search, named);
    bool saw_script = false;
    for (; *command && !search->found[0]; command++) {
        char *word = formatted("%.*s", (int)strcspn(*command, " "), *command);
        saw_script |= strstr(word, ".sh") != NULL;
        ask_word(search, access(*command, X_OK) == 0 ? *command : word, &saw_script);
        free(word);
    }
    return search->found[0] || (saw_script && ask_python(search, "python3")) ||
           locate_anywhere(search);
}
