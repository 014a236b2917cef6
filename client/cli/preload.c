#include "client/cli/preload.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/launch.h"
#include "client/cli/print.h"

#define SEPARATORS " :"
#define SANITIZER "san.so" /* as in gcc's libasan.so */

/* Puts `item` after the entries that mention `leader`, which may be NULL, and before the others. */
static void add_to_list(const char *variable, const char *item, const char *leader)
{
    const char *list = getenv(variable);
    list = list ? list : "";
    if (strstr(list, item))
        return;
    const char *rest = list;
    for (const char *found; leader && (found = strstr(rest, leader));)
        rest = found + strcspn(found, SEPARATORS);
    char *all = formatted("%.*s%s%s%s%s", (int)(rest - list), list, rest > list ? ":" : "", item,
                          *rest && rest == list ? ":" : "", rest);
    setenv(variable, all, true);
    free(all);
}

/* The loader takes a symbol from the first that has it, and the drop-in passes each call on to the
 * next. So it goes first, where no other preload can hide NVRTC from it. Only the runtime of one of
 * gcc's sanitizers must lead.
 *
 * The loader splits its list at blanks and colons, so a path that has one goes in by a link. */
static bool preload(const char *path)
{
    char cache[PATH_MAX];
    if (!strpbrk(path, SEPARATORS)) {
        add_to_list("LD_PRELOAD", path, SANITIZER);
        return true;
    }
    if (!launch_cache_folder(cache, &(struct error){0}) || strpbrk(cache, SEPARATORS))
        return complain("LD_PRELOAD cannot hold the path %s", path);
    char *link = formatted("%s/preload-%016lx.so", cache, bytes_checksum(bytes_of(path)));
    bool linked =
        symlink(path, link) == 0 || errno == EEXIST || complain("cannot make %s: %m", link);
    if (linked)
        add_to_list("LD_PRELOAD", link, SANITIZER);
    free(link);
    return linked;
}

bool preload_dropin(void)
{
    char path[PATH_MAX];
    if (!launch_path("../lib/cupj/libcupj-preload.so", path))
        return complain("there is no drop-in at %s", path);
    /* The drop-in makes this the default too, but a program may bring defaults of its own. */
    add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0", NULL);
    return preload(path);
}

bool preload_nvrtc(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!library || !dlsym(library, "nvrtcVersion"))
        return complain("%s is not an NVRTC that can be loaded", path);
    setenv("CUPJ_NVRTC", path, true);
    return preload(path);
}
