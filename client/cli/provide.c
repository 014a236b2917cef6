#include "client/cli/provide.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/launch.h"
#include "client/cli/mirror.h"

/* A function that `real` exports and `dropin` does not, or NULL. A program that wants it would not
 * start. */
static const char *missing_export(void *real, void *dropin)
{
    struct link_map *map;
    struct bytes names = {0};
    if (dlinfo(real, RTLD_DI_LINKMAP, &map) != 0)
        return NULL;
    for (const Elf64_Dyn *entry = map->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_STRTAB)
            names.data = (const char *)entry->d_un.d_ptr;
        else if (entry->d_tag == DT_STRSZ)
            names.size = entry->d_un.d_val;
    }
    for (; names.data && names.size; names = bytes_after(names, strlen(names.data) + 1))
        if (strstr(names.data, "nvrtc") && !strchr(names.data, '.') && dlsym(real, names.data) &&
            !dlsym(dropin, names.data))
            return names.data;
    return NULL;
}

bool provide_dropin(struct nvrtc *nvrtc, const char *path)
{
    snprintf(nvrtc->path, sizeof nvrtc->path, "%s", path);
    void *real = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    int (*version)(int *, int *) = real ? dlsym(real, "nvrtcVersion") : NULL;
    int major, minor;
    if (!version || version(&major, &minor) != 0 || !build_id_of(real, nvrtc->build_id))
        return complain("%s is not an NVRTC that can be loaded", path);

    char *name = formatted("../lib/cupj/libnvrtc.so.%d", major);
    char installed[PATH_MAX];
    void *dropin = launch_path(name, installed) ? dlopen(installed, RTLD_LAZY | RTLD_LOCAL) : NULL;
    free(name);
    if (!dropin)
        return complain("there is no drop-in for CUDA %d at %s", major, installed);
    const char *missing = missing_export(real, dropin);
    if (missing)
        return complain("the drop-in lacks %s, which NVRTC %d.%d has; use a newer cupj", missing,
                        major, minor);
    if (!mirror_toolkit(path, installed, nvrtc->dropin))
        memcpy(nvrtc->dropin, installed, sizeof installed);
    return !strpbrk(nvrtc->dropin, " :") ||
           complain("LD_PRELOAD cannot hold the path %s", nvrtc->dropin);
}

bool provide_is_served(struct session *session, const char *build_id)
{
    struct reply ping = session_call(session, "ping", "wait", (struct bytes){0});
    const cJSON *toolkit;
    bool served = false;
    cJSON_ArrayForEach (toolkit, json_member(ping.json, "toolkits"))
        served |= strcmp(json_text(toolkit, "build_id"), build_id) == 0;
    reply_free(&ping);
    return served;
}

static struct reply adopt(struct session *session, const struct nvrtc *nvrtc)
{
    return session_call(session, "adopt", "library", bytes_of(nvrtc->path));
}

bool provide_daemon(struct session *session, const struct nvrtc *nvrtc)
{
    if (provide_is_served(session, nvrtc->build_id))
        return true;
    struct reply reply = adopt(session, nvrtc);
    if (reply_status(&reply) == CUPJ_DENIED) {
        char *socket = session_socket(session);
        complain("the daemon on %s does not have %s, so a private one is used", socket,
                 nvrtc->path);
        free(socket);
        reply_free(&reply);
        if (!session_go_private(session))
            return false;
        if (provide_is_served(session, nvrtc->build_id))
            return true;
        reply = adopt(session, nvrtc);
    }
    return reply_finish(&reply, false, NULL) == EXIT_DONE;
}
