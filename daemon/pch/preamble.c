#include "daemon/pch/preamble.h"

#include <string.h>

#include "daemon/base/string_set.h"
#include "daemon/job/name_set.h"
#include "daemon/job/options.h"
#include "daemon/pch/declarations.h"

/* The scan runs on the loop. */
#define MOST_BYTES (64 * KIB)

enum {
    MOST_NAMES = 8 /* in a piece of macros */
};

enum directive {
    INCLUDE,
    IF,
    ELIF,
    IFDEF,
    IFNDEF,
    ELSE,
    ENDIF,
    DEFINE,
    UNDEF
};
static word_list directives = {"include", "if",    "elif",   "ifdef", "ifndef",
                               "else",    "endif", "define", "undef", NULL};

struct scan {
    const struct job *job;
    struct lexer lexer;
    struct preamble preamble;
    struct string_set macros; /* that the options and the lines so far may have defined */
    const char *obstacle;
};

static bool stop_at(struct scan *scan, const char *obstacle)
{
    scan->obstacle = obstacle;
    return false;
}

/* NVRTC has its own uses for names that begin with an underscore. */
static bool add_name(struct piece *piece, struct bytes text, struct arena *arena)
{
    struct bytes name = word_at(text);
    if (!name.size || name.size > LONGEST_NAME || name.data[0] == '_' ||
        bytes_start_with(bytes_after(text, name.size), "\\") || piece->names.count == MOST_NAMES)
        return false;
    for (size_t i = 0; i < name.size; i++)
        if ((unsigned char)name.data[i] > 127)
            return false;
    strings_add(&piece->names, arena, arena_text(arena, name));
    return true;
}

/* Reads one directive, or an #if to its #endif. */
static bool read_directives(struct scan *scan, struct piece *piece, bool *includes)
{
    struct lexer *lexer = &scan->lexer;
    struct arena *arena = scan->job->arena;
    size_t depth = 0, first_line = lexer->line;
    const char *start = lexer->rest.data;
    piece->kind = PIECE_MACROS;
    do {
        if (!lexer_is_at(lexer, "#"))
            return stop_at(scan, "code under an #if");
        struct lexer before = *lexer;
        struct bytes line = lexer_line(lexer);
        if (!line.size)
            return stop_at(scan, "a directive that cupj cannot follow");
        struct bytes rest = after_blanks(bytes_after(line, 1)), word = word_at(rest);
        rest = after_blanks(bytes_after(rest, word.size));
        int directive = word_find(directives, arena_text(arena, word));
        bool literal = bytes_start_with(rest, "<") || bytes_start_with(rest, "\"");
        bool continues = directive == ELIF || directive == ELSE || directive == ENDIF;
        /* A precompiled header does not carry a #pragma or a #line over. A macro after #include
         * could be the source's own name. */
        if (directive < 0 || (directive == INCLUDE && !literal) || (continues && !depth)) {
            *lexer = before;
            return stop_at(scan, directive == INCLUDE ? "an #include of a macro"
                                 : word.size > 16
                                     ? "an unknown directive"
                                     : arena_printf(arena, "a #%.*s", (int)word.size, word.data));
        }
        depth += directive == IF || directive == IFDEF || directive == IFNDEF;
        depth -= directive == ENDIF;
        if (directive == DEFINE)
            string_set_add(&scan->macros, arena_text(arena, word_at(rest)));
        *includes |= directive == INCLUDE;
        bool is_condition = directive == IF || directive == ELIF;
        /* Any macro in a condition may come to __LINE__. */
        if (is_condition)
            piece->line = first_line;
        bool can_move = directive != INCLUDE && !is_condition;
        if (can_move && !continues)
            can_move = add_name(piece, rest, arena);
        if (!can_move)
            piece->kind = PIECE_DIRECTIVES;
    } while (depth);
    piece->text = (struct bytes){start, (size_t)(lexer->rest.data - start)};
    return true;
}

static bool has_a_macro(const struct scan *scan, const struct strings *words)
{
    for (size_t i = 0; i < words->count; i++)
        if (string_set_has(&scan->macros, words->items[i]))
            return true;
    return false;
}

static bool fits_in_quotes(const char *name)
{
    for (const char *at = name; *at; at++)
        if (*at < ' ' || *at > '~' || strchr("\"\\?", *at))
            return false;
    return *name;
}

/* One that does could spell __INCLUDE_LEVEL__, which is another in a header. */
static bool macros_may_paste(const struct scan *scan, const char *at)
{
    const struct job *job = scan->job;
    struct bytes before = {job->parts[0].data.data, (size_t)(at - job->parts[0].data.data)};
    bool may =
        scan->preamble.stop_count || bytes_contain(before, "##") || bytes_contain(before, "%:");
    for (size_t i = 0; i < job->options.count; i++)
        may |= strstr(job->options.items[i], "##") || strstr(job->options.items[i], "%:");
    return may;
}

static bool read_declarations(struct scan *scan, struct piece *piece)
{
    const struct job *job = scan->job;
    struct lexer *lexer = &scan->lexer;
    struct declarations found = {.macros = &scan->macros};
    /* Debug information has columns, so it starts where its line does. */
    const char *start = lexer->line_start;
    *piece = (struct piece){.kind = PIECE_DECLARATIONS, .line = lexer->line};
    for (const char *at = start; at < lexer->rest.data; at++)
        piece->line -= *at == '\n';
    const char *obstacle = declarations_read(lexer, job->arena, &found);
    if (obstacle)
        return stop_at(scan, obstacle);
    piece->text = (struct bytes){start, (size_t)(lexer->rest.data - start)};
    piece->names_source = found.may_name_source || job->flags & (JOB_TIMED | JOB_LTO) ||
                          has_a_macro(scan, &found.words);
    piece->may_be_static = found.has_function && scan->preamble.stop_count;
    piece->plain_words =
        piece->names_source && !macros_may_paste(scan, start) ? found.outer_words : found.words;
    if (scan->preamble.stop_count)
        piece->trusted_macros = found.trusted_macros;
    if (has_a_macro(scan, &piece->plain_words)) {
        lexer->line = piece->line;
        return stop_at(scan, "code that uses a macro");
    }
    if (!piece->names_source)
        piece->line = 0;
    return !piece->names_source || fits_in_quotes(job->parts[0].name) ||
           stop_at(scan, "a declaration, in a source with an unusual name");
}

static void add_piece(struct scan *scan, struct piece piece)
{
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_number(&hasher, piece.kind);
    hasher_number(&hasher, piece.line);
    hasher_bytes(&hasher, piece.text);
    hasher_text(&hasher, piece.names_source ? scan->job->parts[0].name : "");
    piece.digest = hasher_result(&hasher);
    scan->preamble.pieces[scan->preamble.piece_count++] = piece;
}

static void add_stop(struct scan *scan)
{
    struct preamble *preamble = &scan->preamble;
    preamble->stop_count -= preamble->stop_count == MOST_STOPS;
    preamble->stops[preamble->stop_count++] = (struct stop){
        preamble->piece_count, (size_t)(scan->lexer.rest.data - scan->job->parts[0].data.data),
        scan->lexer.line};
}

static void read_options(struct scan *scan)
{
    struct arena *arena = scan->job->arena;
    struct macro_options macros = options_split_macros(&scan->job->options, MOST_PIECES / 2, arena);
    scan->preamble.options = macros.others;
    for (size_t i = 0; i < macros.names.count; i++)
        string_set_add(&scan->macros, macros.names.items[i]);
    for (size_t i = 0; i < macros.definitions.count; i++) {
        struct piece piece = {.kind = PIECE_OPTION, .text = bytes_of(macros.definitions.items[i])};
        if (add_name(&piece, piece.text, arena))
            add_piece(scan, piece);
        else
            strings_add(&scan->preamble.options, arena,
                        arena_printf(arena, "-D%s", piece.text.data));
    }
    if (macros.has_pre_include)
        add_stop(scan);
}

static bool read_piece(struct scan *scan)
{
    struct piece piece = {0};
    bool includes = false;
    if (scan->preamble.piece_count == MOST_PIECES)
        return stop_at(scan, "more directives than cupj follows");
    if (!(lexer_is_at(&scan->lexer, "#") ? read_directives(scan, &piece, &includes)
                                         : read_declarations(scan, &piece)))
        return false;
    add_piece(scan, piece);
    if (includes)
        add_stop(scan);
    return true;
}

/* Where the last #include may be; the source's start if it has none. */
static const char *last_include(struct bytes source)
{
    const char *last = source.data;
    for (const char *at = source.data, *end = at + source.size;
         at < end && (at = memmem(at, (size_t)(end - at), "include", 7)); at++) {
        const char *mark = at;
        while (mark > source.data && (mark[-1] == ' ' || mark[-1] == '\t'))
            mark--;
        last = mark > source.data && mark[-1] == '#' ? at : last;
    }
    return last;
}

struct preamble preamble_of(const struct job *job)
{
    struct bytes source = job->parts[0].data;
    source.size = source.size < MOST_BYTES ? source.size : MOST_BYTES;
    struct scan scan = {.job = job,
                        .lexer = lexer_new(source),
                        .preamble.pieces =
                            arena_take(job->arena, MOST_PIECES * sizeof(struct piece))};
    read_options(&scan);
    const char *last = last_include(source);
    while (lexer_is_at(&scan.lexer, "") && scan.lexer.rest.data < last && read_piece(&scan))
        continue;
    string_set_free(&scan.macros);
    scan.preamble.obstacle = scan.obstacle;
    scan.preamble.obstacle_line = scan.lexer.line;
    return scan.preamble;
}
