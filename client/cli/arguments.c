#include "client/cli/arguments.h"

#include <stdlib.h>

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

bool arguments_take_flag(struct arguments *arguments, char ***words, const struct flag_set *known)
{
    struct argument taken = flag_set_take(known, words);
    const struct flag *flag = taken.flag;
    if (!flag)
        return complain("unknown flag %s", **words);
    if (!taken.value[0])
        return complain("%s needs a value: %s %s", flag->name, flag->name, flag->value);
    arguments->flags[arguments->flag_count++] = taken;
    return true;
}

const char *arguments_value(const struct arguments *arguments, const struct flag *flag)
{
    for (size_t i = arguments->flag_count; i-- > 0;)
        if (arguments->flags[i].flag == flag)
            return arguments->flags[i].value;
    return NULL;
}
