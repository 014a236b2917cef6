#include "client/preload/tools/temporary.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "util/random_name.h"

/* NVIDIA's programs name theirs with this and a pid. gcc uses mkstemps(). */
#define MARK "tmpxft_"

/* An internal name has a hash of the source's path after one of these. */
static word_list internal_marks = {"_INTERNAL_", "_GLOBAL__N_", "__nv_static_", NULL};
/* These give the source's path to the compiler, where the preprocessor does not see it. */
static word_list path_builtins = {"__builtin_FILE", "__builtin_source_location", NULL};
/* These sections have a file's folder apart from its name, or compressed. */
static word_list path_sections = {".debug_line", ".zdebug_line", ".gnu.lto_", NULL};

static bool has_any(struct bytes text, word_list words)
{
    while (*words && !bytes_contain(text, *words))
        words++;
    return *words;
}

/* The source of a ptxas may be a temporary file of an nvcc that is not traced. */
bool temporary_is_own(struct notes *notes, const char *path)
{
    const char *name = basename(path);
    return (text_starts_with(name, MARK) && strcmp(path, notes->source) != 0) ||
           notes_find(notes, PROBE_OWN, name);
}

void temporary_note_made(struct notes *notes, const char *path)
{
    notes_add(notes, PROBE_OWN, basename(path));
}

void temporary_search_marks(struct notes *notes, struct bytes text)
{
    if (notes->input_names && has_any(text, internal_marks))
        notes->ties |= notes->input_names;
    if (bytes_contain(text, "/" MARK) ||
        (bytes_contain(text, MARK) && has_any(text, path_sections)))
        notes_add(notes, PROBE_VARIABLE, "TMPDIR");
}

static void search_code(struct notes *notes, struct bytes code)
{
    for (size_t i = 0; i < MOST_NAMES && *notes->names[i]; i++)
        if (code_shows(code, bytes_of(notes->names[i])))
            notes->ties |= 1U << i;
    temporary_search_marks(notes, code);
}

/* A kernel may have the letters of a __FILE__ in its instructions, where no search finds them. */
static void search_preprocessed(struct notes *notes, struct bytes text)
{
    if (has_any(text, path_builtins))
        notes->ties |= notes->input_names;
    for (size_t i = 0; i < MOST_NAMES && *notes->names[i]; i++) {
        const char *name = notes->names[i], *end = text.data + text.size;
        for (const char *at = text.data; (at = memmem(at, (size_t)(end - at), name, strlen(name)));
             at++) {
            const char *newline = memrchr(text.data, '\n', (size_t)(at - text.data));
            if (!text_starts_with(newline ? newline + 1 : text.data, "# "))
                notes->ties |= 1U << i;
        }
    }
}

void temporary_note_read(struct notes *notes, const char *path, bool holds_code)
{
    if (!notes_find(notes, PROBE_OWN, basename(path)))
        notes_refuse(notes, "it reads %s, which it has not made", path);
    bool is_preprocessed = *notes->names[0] && fnmatch("*.ii", path, 0) == 0;
    if (!holds_code && !is_preprocessed)
        return;
    struct buffer content = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (!buffer_read(&content, fd, LIMIT_RESULT_BYTES))
        notes_refuse(notes, "cupj cannot read %s", path);
    else
        (holds_code ? search_code : search_preprocessed)(notes, buffer_bytes(&content));
    buffer_free(&content);
    close(fd);
}
