#include "daemon/pch/preamble.h"

#include <string.h>

#include "daemon/base/strings.h"
#include "daemon/job/options.h"
#include "proto/protocol.h"
#include "util/lexer.h"

/* Tells which of a source's declarations NVRTC treats the same if they come from a header.
 *
 * Those are types, templates and functions. A constant, or anything else that only this source can
 * see, draws a warning if it is never used; in a header it would not. */

struct reading {
    struct lexer *lexer;
    struct arena *arena;
    const struct string_set *macros; /* those that the user has defined */
    size_t depth;                    /* of brackets, in this declaration */
    size_t scopes;                   /* the namespaces and extern "C" blocks that are open */
    bool aliases; /* this declaration can declare nothing but a name for something */

    /* The declarations so far may record the source's name, as assert() does. */
    bool may_name_source;
    bool has_function;
    /* All but the compiler's own. As a macro, any could spell __FILE__ or a _Pragma. */
    struct strings words;
    /* Those outside all brackets. As a macro, any could declare a constant. */
    struct strings outer_words;
    struct strings trusted_macros; /* the compiler's own */
};

#define UNREAD "code that cupj cannot follow"

static bool is(const char *token, const char *text)
{
    return strcmp(token, text) == 0;
}

/* Macros of NVRTC's own, which spell no _Pragma and no `const` unless a header defines them anew.
 */
static bool is_compilers(const char *word)
{
    static word_list own = {"__device__",        "__host__",      "__global__",
                            "__shared__",        "__constant__",  "__managed__",
                            "__forceinline__",   "__noinline__",  "__inline__",
                            "__restrict__",      "__align__",     "__launch_bounds__",
                            "__grid_constant__", "__CUDA_ARCH__", "__FILE__",
                            "__LINE__",          "assert",        NULL};
    return word_find(own, word) >= 0;
}

/* Such as INT_MAX. */
static bool looks_like_macro(const char *word)
{
    return strchr(word, '_') && !strpbrk(word, "abcdefghijklmnopqrstuvwxyz");
}

static void note_word(struct reading *reading, const char *word)
{
    reading->may_name_source |= is_compilers(word) || looks_like_macro(word);
    if (is_compilers(word) && !string_set_has(reading->macros, word)) {
        if (!strings_have(&reading->trusted_macros, word))
            strings_add(&reading->trusted_macros, reading->arena, word);
        return;
    }
    strings_add(&reading->words, reading->arena, word);
    if (!reading->depth && !reading->aliases)
        strings_add(&reading->outer_words, reading->arena, word);
}

static bool is_unroll_pragma(struct lexer lexer)
{
    return bytes_equal(lexer_token(&lexer), bytes_of("pragma")) &&
           bytes_equal(lexer_token(&lexer), bytes_of("unroll"));
}

/* "" at what cannot be followed. */
static const char *next(struct reading *reading)
{
    const char *token = arena_text(reading->arena, lexer_token(reading->lexer));
    if (is(token, "_Pragma") ||
        (is(token, "#") && !(reading->depth && is_unroll_pragma(*reading->lexer))))
        return "";
    if (word_at(bytes_of(token)).size)
        note_word(reading, token);
    return token;
}

/* What a declaration has outside all brackets. */
struct shape {
    const char *first;
    bool has_parentheses, is_constant, is_static;
    bool ends_in_brace; /* with no semicolon after it */
};

static bool read_shape(struct reading *reading, struct shape *shape)
{
    size_t count = 0;
    for (const char *token = shape->first; *token; token = next(reading)) {
        if (!reading->depth) {
            shape->has_parentheses |= is(token, "(");
            shape->is_constant |= is(token, "const") || is(token, "constexpr");
            shape->is_static |= is(token, "static");
            if (strchr(";)}", *token))
                return *token == ';';
        }
        /* An expression or a variable can call a function whose default argument is
         * __builtin_LINE(). An alias without brackets has neither, and nor has `struct Name;`. */
        reading->may_name_source |= strchr("({[<", *token) || (!reading->aliases && ++count > 2);
        reading->depth += *token == '(' || *token == '{';
        reading->depth -= *token == ')' || *token == '}';
        if (!reading->depth && *token == '}' && !reading->aliases) {
            struct lexer ahead = *reading->lexer;
            shape->ends_in_brace = !lexer_is_at(&ahead, ";");
            if (shape->ends_in_brace)
                return true;
        }
    }
    return false;
}

/* After `namespace`, or after `extern`. True if it has read on to the brace that opens a scope. */
static bool opens_scope(struct reading *reading, bool is_namespace)
{
    struct lexer ahead = *reading->lexer;
    size_t count = 0;
    for (struct bytes token; !lexer_is_at(&ahead, "{"); count++) {
        token = lexer_token(&ahead);
        if (is_namespace ? !word_at(token).size && !bytes_start_with(token, ":")
                         : !bytes_start_with(token, "\""))
            return false;
    }
    for (size_t i = 0; count && i <= count; i++)
        next(reading);
    reading->scopes += count > 0;
    return count > 0;
}

static bool is_namespace_alias(struct lexer lexer)
{
    return word_at(lexer_token(&lexer)).size && lexer_is_at(&lexer, "=");
}

static const char *read_one(struct reading *reading)
{
    static word_list aliases = {"typedef", "using", "static_assert", "namespace", NULL};
    static word_list types = {"struct", "class", "union", "enum", "template", "extern", NULL};
    reading->aliases = false;
    struct shape shape = {.first = next(reading)};
    bool is_namespace = is(shape.first, "namespace");
    if (is(shape.first, "}") && reading->scopes) {
        reading->scopes--;
        return NULL;
    }
    if ((is_namespace || is(shape.first, "extern")) && opens_scope(reading, is_namespace))
        return NULL;
    if (is_namespace && !is_namespace_alias(*reading->lexer))
        return "a namespace with no plain name";
    reading->aliases = word_find(aliases, shape.first) >= 0;
    if (!read_shape(reading, &shape))
        return UNREAD;
    if (shape.is_static)
        return "a static declaration";
    bool is_function = shape.ends_in_brace && shape.has_parentheses;
    reading->has_function |= is_function;
    bool is_type = !shape.ends_in_brace && !shape.is_constant && word_find(types, shape.first) >= 0;
    return reading->aliases || is_function || is_type ? NULL : "a variable or a prototype";
}

/* Reads up to the end of the last line before the next directive. Returns NULL, or else what stands
 * in the way, such as "a variable"; the lexer is then at the start of that. */
static const char *read_to_directive(struct reading *reading)
{
    struct lexer *lexer = reading->lexer;
    for (;;) {
        lexer_is_at(lexer, "");
        struct lexer start = *lexer;
        const char *obstacle = read_one(reading);
        if (obstacle) {
            *lexer = start;
            return obstacle;
        }
        struct lexer ahead = *lexer;
        if (!reading->scopes && lexer_is_at(&ahead, "#"))
            return lexer_end_line(lexer) ? NULL : UNREAD;
    }
}

/* The preamble. */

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
};

static bool stop_at(struct scan *scan, const char *obstacle)
{
    scan->preamble.obstacle = obstacle;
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
    struct reading found = {lexer, job->arena, .macros = &scan->macros};
    /* Debug information has columns, so it starts where its line does. */
    const char *start = lexer->line_start;
    *piece = (struct piece){.kind = PIECE_DECLARATIONS, .line = lexer->line};
    for (const char *at = start; at < lexer->rest.data; at++)
        piece->line -= *at == '\n';
    const char *obstacle = read_to_directive(&found);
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
    scan.preamble.obstacle_line = scan.lexer.line;
    return scan.preamble;
}
