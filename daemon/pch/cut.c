#include "daemon/pch/cut.h"

#include <string.h>

#include "daemon/job/kind.h"

#define MOVED_MACROS PCH_HEADER_PREFIX "macros.h"

struct cut cut_at(const struct preamble *preamble, const struct stop *stop,
                  bool (*stays)(const void *context, const char *name), const void *context)
{
    struct cut cut = {preamble, stop, {false}};
    for (size_t i = 0; i < stop->piece_count; i++) {
        const struct piece *piece = &preamble->pieces[i];
        cut.moved[i] = piece_is_macro(piece);
        for (size_t n = 0; n < piece->names.count && cut.moved[i]; n++)
            cut.moved[i] = !stays(context, piece->names.items[n]);
    }
    return cut;
}

struct digest cut_key(const struct cut *cut)
{
    struct hasher hasher;
    hasher_init(&hasher);
    for (size_t i = 0, others = 0; i < cut->stop->piece_count; i++) {
        const struct piece *piece = &cut->preamble->pieces[i];
        others += !piece_is_macro(piece);
        if (piece_is_macro(piece) && !cut->moved[i]) {
            hasher_number(&hasher, others);
            hasher_digest(&hasher, &piece->digest);
        }
    }
    return hasher_result(&hasher);
}

struct strings cut_moved_names(const struct cut *cut, struct arena *arena)
{
    struct strings names = {0};
    for (size_t i = 0; i < cut->stop->piece_count; i++)
        if (cut->moved[i])
            strings_add_all(&names, arena, &cut->preamble->pieces[i].names);
    return names;
}

/* A shortcut in the making. */
struct draft {
    const struct job *job;
    struct shortcut shortcut;
    struct buffer opening;
    size_t line; /* the opening's next */
};

static const char *take_text(struct buffer *buffer, struct arena *arena)
{
    struct buffer whole = memory_take(buffer);
    const char *text = arena_text(arena, buffer_bytes(&whole));
    buffer_free(&whole);
    return text;
}

/* Takes `text`. */
static void include(struct draft *draft, const char *name, struct buffer *text)
{
    struct arena *arena = draft->job->arena;
    strings_add(&draft->shortcut.header_names, arena, name);
    strings_add(&draft->shortcut.header_texts, arena, take_text(text, arena));
    buffer_printf(&draft->opening, "#include \"%s\"\n", name);
    draft->line++;
}

/* NVRTC precompiles a source only up to its first declaration, but a header whole. Two guards fail
 * the compile, which is then made plainly: if a word is a macro after all, and if a function is
 * unused that an earlier declaration made static. A header's would draw no warning. */
static void add_declarations(struct draft *draft, const struct piece *piece)
{
    struct buffer text = {0};
    buffer_add_text(&text, "#if 0");
    for (size_t i = 0; i < piece->plain_words.count; i++)
        buffer_printf(&text, " || defined %s", piece->plain_words.items[i]);
    buffer_add_text(&text, "\n#error\n#endif\n");
    if (piece->may_be_static)
        buffer_add_text(&text, "#pragma nv_diagnostic push\n#pragma nv_diag_error 177\n");
    if (piece->names_source)
        buffer_printf(&text, "#line %zu \"%s\"\n", piece->line, draft->job->parts[0].name);
    buffer_add_bytes(&text, piece->text);
    if (piece->may_be_static)
        buffer_add_text(&text, "#pragma nv_diagnostic pop\n");
    include(draft,
            arena_printf(draft->job->arena, PCH_HEADER_PREFIX "%zu.h",
                         draft->shortcut.header_names.count),
            &text);
}

/* No piece takes more lines than it had, so one that needs its own line can have it. */
static void add_directives(struct draft *draft, const struct piece *piece)
{
    for (; draft->line < piece->line; draft->line++)
        buffer_add_char(&draft->opening, '\n');
    buffer_add_bytes(&draft->opening, piece->text);
    for (size_t i = 0; i < piece->text.size; i++)
        draft->line += piece->text.data[i] == '\n';
}

static struct draft draft_what_stays(const struct cut *cut, const struct job *job)
{
    struct draft draft = {.job = job, .line = 1};
    struct strings *options = &draft.shortcut.options;
    strings_add_all(options, job->arena, &cut->preamble->options);
    for (size_t i = 0; i < cut->stop->piece_count; i++) {
        const struct piece *piece = &cut->preamble->pieces[i];
        if (cut->moved[i])
            continue;
        if (piece->kind == PIECE_OPTION)
            strings_add(options, job->arena, arena_printf(job->arena, "-D%s", piece->text.data));
        else if (piece->kind == PIECE_DECLARATIONS)
            add_declarations(&draft, piece);
        else
            add_directives(&draft, piece);
    }
    return draft;
}

struct job *cut_maker_job(const struct cut *cut, const struct job *compile)
{
    struct draft draft = draft_what_stays(cut, compile);
    draft.shortcut.opening = bytes_of(take_text(&draft.opening, compile->arena));
    draft.shortcut.replaced = compile->parts[0].data.size;
    struct job *job = shortcut_apply(&draft.shortcut, compile);
    struct bytes folder = job_folder(compile);
    job->kind = kind_of(compile)->pch_job;
    job->flags &= ~(unsigned)JOB_MAY_RELOCATE;
    job->names = (struct strings){0};
    for (size_t i = 0; i < cut->stop->piece_count; i++)
        strings_add_all(&job->trusted_macros, job->arena, &cut->preamble->pieces[i].trusted_macros);
    job->parts[0].name =
        arena_printf(job->arena, "%.*s" PCH_SOURCE_NAME, (int)folder.size, folder.data);
    return job;
}

static void add_definition(struct buffer *out, const struct piece *piece)
{
    if (piece->kind != PIECE_OPTION) {
        buffer_add_bytes(out, piece->text);
        return;
    }
    const char *equals = strchr(piece->text.data, '=');
    buffer_printf(out, "#define %s %s\n", piece->names.items[0], equals ? equals + 1 : "1");
}

struct job *cut_user_job(const struct cut *cut, const struct job *compile, struct bytes log)
{
    struct arena *arena = compile->arena;
    struct draft draft = draft_what_stays(cut, compile);
    /* In a header of their own, so that a message about one of them bears the mark. */
    struct buffer moved = {0};
    for (size_t i = 0; i < cut->stop->piece_count; i++)
        if (cut->moved[i])
            add_definition(&moved, &cut->preamble->pieces[i]);
    if (moved.size)
        include(&draft, MOVED_MACROS, &moved);
    buffer_printf(&draft.opening, "#line %zu\n", cut->stop->line);

    struct shortcut *shortcut = arena_take(arena, sizeof *shortcut);
    *shortcut = draft.shortcut;
    const char *opening = take_text(&draft.opening, arena);
    /* Without a new header, the source fits as it is. */
    shortcut->opening = bytes_of(shortcut->header_names.count ? opening : "");
    shortcut->replaced = shortcut->header_names.count ? cut->stop->offset : 0;
    shortcut->log = (struct bytes){arena_text(arena, log), log.size};
    struct job *job = arena_take(arena, sizeof *job);
    *job = *compile;
    job->shortcut = shortcut;
    return job;
}
