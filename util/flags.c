#include "util/flags.h"

#include <assert.h>
#include <getopt.h>
#include <stdbool.h>
#include <string.h>

/* getopt_long() returns a short flag's letter, and this plus its index for a long one. */
#define FIRST_LONG 256

/* A set as getopt_long() wants it. */
struct syntax {
    char letters[sizeof "+:" + 2 * MOST_FLAGS];
    struct option options[MOST_FLAGS + 1];
};

void flag_set_add(struct flag_set *set, const struct flag *flag)
{
    assert(set->count < MOST_FLAGS);
    set->flags[set->count++] = flag;
}

void flag_set_add_table(struct flag_set *set, const struct flag *table)
{
    for (const struct flag *flag = table; flag && flag->name; flag++)
        flag_set_add(set, flag);
}

static bool is_long(const struct flag *flag)
{
    return flag->name[1] == '-';
}

static bool is_letter(const struct flag *flag)
{
    return !flag->name[2];
}

static int code_of(const struct flag_set *set, size_t index)
{
    return is_letter(set->flags[index]) ? set->flags[index]->name[1] : FIRST_LONG + (int)index;
}

static struct syntax syntax_of(const struct flag_set *set)
{
    /* "+" stops at an operand. ":" prints nothing, and tells a missing value from a wrong flag. */
    struct syntax syntax = {.letters = "+:"};
    char *letter = strchr(syntax.letters, '\0');
    struct option *option = syntax.options;
    for (size_t i = 0; i < set->count; i++) {
        const struct flag *flag = set->flags[i];
        if (is_long(flag)) {
            *option++ = (struct option){.name = flag->name + strlen("--"),
                                        .has_arg = flag->value ? required_argument : no_argument,
                                        .val = code_of(set, i)};
        } else if (is_letter(flag)) {
            *letter++ = flag->name[1];
            if (flag->value)
                *letter++ = ':';
        }
    }
    return syntax;
}

static bool takes_path(const struct flag *flag)
{
    return strcmp(flag->value, "DIR") == 0 || strcmp(flag->value, "FILE") == 0;
}

/* Takes a compiler's word and returns its value, or NULL if `*words` starts with another flag.
 * getopt_long_only() would not do, as it knows no "-isystemdir". */
static const char *take_word(const struct flag *flag, char ***words)
{
    size_t length = strlen(flag->name);
    if (is_letter(flag) || is_long(flag) || strncmp(**words, flag->name, length) != 0)
        return NULL;
    const char *rest = **words + length;
    if (*rest && !(flag->value && (*rest == '=' || takes_path(flag))))
        return NULL;
    ++*words;
    if (!flag->value)
        return "true";
    if (*rest)
        return rest + (*rest == '=');
    return **words ? *(*words)++ : "";
}

struct argument flag_set_take(const struct flag_set *set, char ***words)
{
    for (size_t i = 0; i < set->count; i++) {
        const char *value = take_word(set->flags[i], words);
        if (value)
            return (struct argument){set->flags[i], value};
    }

    char *word = strcmp(**words, "-h") == 0 ? "--help" : **words;
    char *line[] = {"", word, (*words)[1], NULL};
    struct syntax syntax = syntax_of(set);
    optind = 0; /* starts afresh, since the set grows once a command is known */
    int code = getopt_long(line[2] ? 3 : 2, line, syntax.letters, syntax.options, NULL);
    bool lacks_value = code == ':';

    for (size_t i = 0; i < set->count; i++) {
        const struct flag *flag = set->flags[i];
        if (code_of(set, i) != (lacks_value ? optopt : code))
            continue;
        /* getopt_long() also takes "--sock", which a later flag could make ambiguous, and letters
         * that are run together. */
        if (strncmp(word, flag->name, strlen(flag->name)) != 0 || optind == 1)
            break;
        *words += optind - 1;
        return (struct argument){flag, !flag->value ? "true" : lacks_value ? "" : optarg};
    }
    return (struct argument){0};
}
