#include "client/cli/arguments.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/print.h"

struct arguments arguments_new(size_t count)
{
    return (struct arguments){.flags = needed(calloc(count + 1, sizeof(struct argument))),
                              .operands = needed(calloc(count + 1, sizeof(char *)))};
}

void arguments_free(struct arguments *arguments)
{
    free(arguments->flags);
    free((void *)arguments->operands);
}

bool is_flag(const char *word)
{
    return word[0] == '-' && word[1];
}

/* Sets `joined` to the value in "-Idir" or "--arch=sm_90", and otherwise to NULL. */
static const struct flag *find_flag(const struct flag *table, const char *word, const char **joined)
{
    for (const struct flag *flag = table; flag && flag->name; flag++) {
        if (!text_starts_with(word, flag->name))
            continue;
        const char *after = word + strlen(flag->name);
        bool is_short = flag->name[1] != '-';
        if (!after[0] || (flag->value && (is_short || after[0] == '='))) {
            *joined = !after[0] ? NULL : is_short ? after : after + 1;
            return flag;
        }
    }
    return NULL;
}

bool arguments_take_flag(struct arguments *arguments, char ***words, const struct flag *common,
                         const struct flag *own)
{
    const char *word = *(*words)++, *value;
    if (strcmp(word, "-h") == 0)
        word = "--help";
    const struct flag *flag = find_flag(common, word, &value);
    if (!flag && !(flag = find_flag(own, word, &value)))
        return complain("unknown flag %s", word);
    if (!flag->value)
        value = "true";
    else if (!value && **words)
        value = *(*words)++;
    if (!value || !value[0])
        return complain("%s needs a value: %s %s", flag->name, flag->name, flag->value);
    arguments->flags[arguments->flag_count++] = (struct argument){flag, value};
    return true;
}

const char *arguments_value(const struct arguments *arguments, const struct flag *flag)
{
    for (size_t i = arguments->flag_count; i-- > 0;)
        if (arguments->flags[i].flag == flag)
            return arguments->flags[i].value;
    return NULL;
}
