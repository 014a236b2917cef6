#include "client/preload/tools/trace/held/view.h"

#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>

#include "client/preload/tools/trace/held/process.h"

static bool has_opened_input;
static char *source_text; /* the preprocessor's copy */

static bool is_fork(void)
{
    return held_source() != NULL;
}

/* The input. */

/* gcc reads its source whole, and then goes through it line by line. It has been given the opening
 * and blanks, which the rest replaces. */
void view_reading(void *room, size_t size)
{
    if (has_opened_input && !source_text && held_plan() &&
        size == held_plan()->opening.size + MOST_REST_BYTES + 1)
        source_text = room;
}

static void go_on_preprocessing(void)
{
    char *blanks = source_text ? source_text + held_plan()->opening.size : NULL;
    if (!blanks || is_fork() || strspn(blanks, " ") != MOST_REST_BYTES)
        held_give_up("the preprocessor reads its source in another way");
    held_stand_still();
    if (held_plan()->rest.size > MOST_REST_BYTES)
        held_give_up("the source is too long");
    memcpy(blanks, held_plan()->rest.data, held_plan()->rest.size);
}

/* A front end reads with getc(), and opens its input again to quote from it. */
struct stream {
    size_t position;
    bool is_first;
};

static ssize_t read_stream(void *cookie, char *room, size_t size)
{
    struct stream *stream = cookie;
    const struct plan *plan = held_plan();
    bool is_in_rest = stream->position >= plan->opening.size;
    if (is_in_rest && !is_fork() && !stream->is_first)
        held_give_up("it quotes from beyond the opening");
    if (is_in_rest && !is_fork())
        held_stand_still();
    struct bytes left = bytes_after(buffer_bytes(is_in_rest ? &plan->rest : &plan->opening),
                                    stream->position - (is_in_rest ? plan->opening.size : 0));
    size = size < left.size ? size : left.size;
    memcpy(room, left.data, size);
    stream->position += size;
    return (ssize_t)size;
}

static int seek_stream(void *cookie, off64_t *offset, int origin)
{
    struct stream *stream = cookie;
    if (origin == SEEK_END)
        held_give_up("it asks for its input's size");
    *offset += origin == SEEK_CUR ? (off64_t)stream->position : 0;
    stream->position = (size_t)*offset;
    return 0;
}

static int close_stream(void *cookie)
{
    free(cookie);
    return 0;
}

static const struct alias *alias_of(const char *path)
{
    for (size_t i = 0; held_plan() && path && i < held_plan()->alias_count; i++)
        if (strcmp(path, held_plan()->aliases[i].made_up) == 0)
            return &held_plan()->aliases[i];
    return NULL;
}

FILE *view_stream(const char *path)
{
    const struct alias *alias = alias_of(path);
    if (!alias || alias->role != ROLE_INPUT || held_plan()->preprocesses)
        return NULL;
    struct stream *cookie = malloc(sizeof *cookie);
    cookie_io_functions_t functions = {read_stream, NULL, seek_stream, close_stream};
    FILE *stream = cookie ? fopencookie(cookie, "r", functions) : NULL;
    if (!stream)
        held_give_up("out of memory");
    *cookie = (struct stream){.is_first = !has_opened_input};
    if (cookie->is_first)
        held_remove_scratch(); /* see view_path() */
    has_opened_input = true;
    __fsetlocking(stream, FSETLOCKING_BYCALLER);
    return stream;
}

/* Made-up names. */

/* Of all that an alias stands for, the opening may know only that the input is there. */
static const char *aliased_path(const struct alias *alias, enum access access, char *room)
{
    bool is_first_read = held_plan()->preprocesses && access == ACCESS_READ && !has_opened_input;
    if (alias->role == ROLE_SOURCE && is_fork() && access == ACCESS_STATUS)
        return held_source();
    if (alias->role == ROLE_INPUT ? access != ACCESS_STATUS && !is_first_read
                                  : alias->role != ROLE_FILE || !is_fork())
        held_give_up("it turns to its source or its files too soon, or in another way");
    has_opened_input |= is_first_read;
    if (access == ACCESS_WRITE)
        held_note_written(alias->slot);
    snprintf(room, PATH_MAX, OWN_DESCRIPTORS "%d", alias->slot);
    return room;
}

const char *view_path(const char *path, enum access access)
{
    static _Thread_local char room[PATH_MAX];
    if (!held_plan() || !path)
        return path;
    size_t cwd_size = strlen(held_plan()->made_up_cwd);
    if (text_starts_with(path, held_plan()->made_up_cwd) && path[cwd_size] == '/')
        path += cwd_size + 1;
    const char *mark = strstr(path, held_plan()->mark);
    const char *rest = mark && mark - path == 1 ? mark + strlen(held_plan()->mark) : "";
    const struct alias *alias = mark ? alias_of(path) : NULL;
    if (alias)
        return aliased_path(alias, access, room);
    if (strcmp(rest, MADE_UP_STOP) == 0) {
        go_on_preprocessing();
        return "";
    }
    if (text_starts_with(rest, MADE_UP_FOLDER) && access != ACCESS_WRITE) {
        snprintf(room, sizeof room, OWN_FOLDER "%s", rest + strlen(MADE_UP_FOLDER));
        return room;
    }
    /* cicc starts by making a file that it names after its input, and never uses. */
    bool is_scratch = mark && !*rest && (!is_fork() || access == ACCESS_STATUS);
    if (!is_scratch && (mark || access == ACCESS_WRITE))
        held_give_up("it uses %s", path);
    return path;
}

const char *view_cwd(void)
{
    return held_plan() ? held_plan()->made_up_cwd : NULL;
}
