#include "daemon/pch/declarations.h"

#include <string.h>

#include "proto/protocol.h"

#define UNREAD "code that cupj cannot follow"

struct reading {
    struct lexer *lexer;
    struct arena *arena;
    struct declarations *out;
    size_t depth;  /* of brackets, in this declaration */
    size_t scopes; /* the namespaces and extern "C" blocks that are open */
    bool aliases;  /* this declaration can declare nothing but a name for something */
};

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

static void note_word(const struct reading *reading, const char *word)
{
    struct declarations *out = reading->out;
    out->may_name_source |= is_compilers(word) || looks_like_macro(word);
    if (is_compilers(word) && !string_set_has(out->macros, word)) {
        if (!strings_have(&out->trusted_macros, word))
            strings_add(&out->trusted_macros, reading->arena, word);
        return;
    }
    strings_add(&out->words, reading->arena, word);
    if (!reading->depth && !reading->aliases)
        strings_add(&out->outer_words, reading->arena, word);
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
        reading->out->may_name_source |=
            strchr("({[<", *token) || (!reading->aliases && ++count > 2);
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
    reading->out->has_function |= is_function;
    bool is_type = !shape.ends_in_brace && !shape.is_constant && word_find(types, shape.first) >= 0;
    return reading->aliases || is_function || is_type ? NULL : "a variable or a prototype";
}

const char *declarations_read(struct lexer *lexer, struct arena *arena, struct declarations *out)
{
    struct reading reading = {.lexer = lexer, .arena = arena, .out = out};
    for (;;) {
        lexer_is_at(lexer, "");
        struct lexer start = *lexer;
        const char *obstacle = read_one(&reading);
        if (obstacle) {
            *lexer = start;
            return obstacle;
        }
        struct lexer ahead = *lexer;
        if (!reading.scopes && lexer_is_at(&ahead, "#"))
            return lexer_end_line(lexer) ? NULL : UNREAD;
    }
}
