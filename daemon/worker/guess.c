#include "daemon/worker/guess.h"

#include <string.h>

#include "daemon/job/frames.h"
#include "daemon/job/lexer.h"
#include "daemon/job/options.h"

/* Most compiles ask for no file, so a text is searched only once one does. */
struct unread {
    struct unread *next;
    const char *path;
    struct bytes text;
};

void guesser_note(struct guesser *guesser, struct arena *arena, const char *path, struct bytes text)
{
    struct unread *unread = arena_take(arena, sizeof *unread);
    *unread = (struct unread){guesser->unread, path, text};
    guesser->unread = unread;
}

/* What follows a '#'. Returns the name after its opening bracket or quote; or nothing. An absolute
 * name is left alone: it may be in a branch that is not taken, and on a disk that hangs. */
static struct bytes included_name(struct bytes text)
{
    text = after_blanks(text);
    if (!bytes_start_with(text, "include"))
        return bytes_of("");
    text = after_blanks(bytes_after(text, strlen("include")));
    if (!bytes_start_with(text, "<") && !bytes_start_with(text, "\""))
        return bytes_of("");
    for (size_t at = 1; at < text.size && at < NAME_MAX && text.data[at] >= ' '; at++)
        if (text.data[at] == '>' || text.data[at] == '"')
            return (struct bytes){text.data, at > 1 && text.data[1] != '/' ? at : 0};
    return bytes_of("");
}

static void add(struct guesser *guesser, struct arena *arena, struct bytes folder, const char *name,
                struct strings *out)
{
    const char *path = arena_printf(arena, "%.*s%s", (int)folder.size, folder.data, name);
    if (string_set_add(&guesser->paths, path))
        strings_add(out, arena, path);
}

static void search(struct guesser *guesser, struct arena *arena, const struct unread *unread,
                   struct strings *out)
{
    const char *slash = strrchr(unread->path, '/');
    struct bytes beside = {unread->path, slash ? (size_t)(slash + 1 - unread->path) : 0};
    struct bytes rest = unread->text;
    for (const char *mark;
         out->count < MOST_GUESSES && rest.size && (mark = memchr(rest.data, '#', rest.size));) {
        rest = bytes_after(rest, (size_t)(mark + 1 - rest.data));
        struct bytes found = included_name(rest);
        if (!found.size)
            continue;
        const char *name = arena_text(arena, bytes_after(found, 1));
        if (found.data[0] == '"')
            add(guesser, arena, beside, name, out);
        if (!string_set_add(&guesser->names, name))
            continue;
        for (size_t i = 0; i < guesser->folders.count; i++)
            add(guesser, arena, bytes_of(guesser->folders.items[i]), name, out);
    }
}

struct strings guesser_take(struct guesser *guesser, const struct job *job)
{
    if (!guesser->has_folders)
        guesser->folders = options_include_folders(&job->options, job->arena);
    guesser->has_folders = true;
    struct strings paths = {0};
    for (; guesser->unread; guesser->unread = guesser->unread->next)
        search(guesser, job->arena, guesser->unread, &paths);
    return paths;
}

void guesser_free(struct guesser *guesser)
{
    string_set_free(&guesser->names);
    string_set_free(&guesser->paths);
    *guesser = (struct guesser){0};
}
