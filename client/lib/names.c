#include "client/lib/names.h"

#include <stdlib.h>
#include <string.h>

struct name {
    struct name *older;
    const char *library, *name;
    char build_id[]; /* and then those two */
};

static const struct name *find(const struct nvrtc_names *names, const char *build_id,
                               const char *library)
{
    const struct name *each = names ? names->newest : NULL;
    while (each && (strcmp(each->build_id, build_id) != 0 ||
                    (library && strcmp(each->library, library) != 0)))
        each = each->older;
    return each;
}

const char *nvrtc_names_get(const struct nvrtc_names *names, const char *build_id,
                            const char *library)
{
    const struct name *found = find(names, build_id, library);
    found = found ? found : find(names, build_id, NULL);
    return found ? found->name : build_id;
}

bool nvrtc_names_set(struct nvrtc_names *names, const char *build_id, const char *library,
                     const char *name)
{
    const struct name *old = find(names, build_id, library);
    if (old && strcmp(old->name, name) == 0)
        return true;
    struct name *new = malloc(sizeof *new + strlen(build_id) + strlen(library) + strlen(name) + 3);
    if (!new)
        return false;
    char *second = stpcpy(new->build_id, build_id) + 1, *third = stpcpy(second, library) + 1;
    stpcpy(third, name);
    new->library = second;
    new->name = third;
    new->older = names->newest;
    while (!atomic_compare_exchange_weak(&names->newest, &new->older, new))
        continue;
    return true;
}

void nvrtc_names_free(struct nvrtc_names *names)
{
    for (struct name *each = names->newest, *older; each; each = older) {
        older = each->older;
        free(each);
    }
}
