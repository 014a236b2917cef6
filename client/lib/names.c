#include "client/lib/names.h"

#include <stdlib.h>
#include <string.h>

struct name {
    struct name *older;
    const char *name;
    char build_id[]; /* and then the name */
};

const char *names_get(const struct names *names, const char *build_id)
{
    for (const struct name *each = names ? names->newest : NULL; each; each = each->older)
        if (strcmp(each->build_id, build_id) == 0)
            return each->name;
    return build_id;
}

bool names_set(struct names *names, const char *build_id, const char *name)
{
    if (strcmp(names_get(names, build_id), name) == 0)
        return true;
    size_t id_size = strlen(build_id) + 1, name_size = strlen(name) + 1;
    struct name *new = malloc(sizeof *new + id_size + name_size);
    if (!new)
        return false;
    new->name = memcpy(mempcpy(new->build_id, build_id, id_size), name, name_size);
    new->older = names->newest;
    while (!atomic_compare_exchange_weak(&names->newest, &new->older, new))
        continue;
    return true;
}

void names_free(struct names *names)
{
    for (struct name *each = names->newest, *older; each; each = older) {
        older = each->older;
        free(each);
    }
}
