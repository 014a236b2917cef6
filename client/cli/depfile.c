#include "client/cli/depfile.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/output.h"
#include "client/cli/print.h"

void path_list_add(struct path_list *list, const char *path)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], path) == 0)
            return;
    list->items = needed(reallocarray(list->items, list->count + 1, sizeof *list->items));
    list->items[list->count++] = path;
}

void path_list_free(struct path_list *list)
{
    free((void *)list->items);
    *list = (struct path_list){0};
}

bool depfile_spares(const char *path, const struct path_list *files)
{
    if (output_is_stream(path))
        return true;
    for (size_t i = 0; i < files->count; i++)
        if (output_is_same(path, files->items[i]))
            return complain("the dependency file would overwrite %s; choose another name with -MF",
                            files->items[i]);
    return true;
}

/* make would end the rule at these, or run the rest of the name as a command. */
static bool can_be_named(const struct path_list *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        if (strpbrk(path, "\n\r;|") || path[strlen(path) - 1] == '\\')
            return complain("a dependency file cannot name %s: make has no way to quote a line "
                            "end, ; or |, or a final backslash",
                            path);
    }
    return true;
}

/* A backslash stands for itself, except in a row of them before a character that is quoted. */
static void add_quoted(struct buffer *text, const char *path)
{
    size_t backslashes = 0;
    for (const char *c = path; *c; c++) {
        if (*c == '$')
            buffer_add_char(text, '$');
        else if (strchr(" \t#:", *c))
            for (size_t i = 0; i <= backslashes; i++)
                buffer_add_char(text, '\\');
        buffer_add_char(text, *c);
        backslashes = *c == '\\' ? backslashes + 1 : 0;
    }
}

bool depfile_format(const struct path_list *targets, const struct path_list *files,
                    struct buffer *text)
{
    if (!can_be_named(targets) || !can_be_named(files))
        return false;
    for (size_t i = 0; i < targets->count; i++) {
        add_quoted(text, targets->items[i]);
        buffer_add_char(text, i + 1 < targets->count ? ' ' : ':');
    }
    for (size_t i = 0; i < files->count; i++) {
        buffer_add_text(text, " \\\n ");
        add_quoted(text, files->items[i]);
    }
    buffer_add_char(text, '\n');

    /* With an empty rule, make takes a file that is gone for one that has changed. */
    for (size_t i = 0; i < files->count; i++) {
        add_quoted(text, files->items[i]);
        buffer_add_text(text, ":\n");
    }
    if (text->failed)
        needed(NULL);
    return true;
}
