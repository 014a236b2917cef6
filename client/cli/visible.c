#include "client/cli/visible.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static bool has_choice(struct session *session, bool any_of_a_kind)
{
    struct reply reply = session_ask(session, "devices");
    const cJSON *devices = json_member(reply.json, "devices"), *device;
    bool choice = false;
    cJSON_ArrayForEach (device, devices) {
        const cJSON *next = device->next;
        choice |= next && (!any_of_a_kind ||
                           strcmp(json_text(device, "arch"), json_text(next, "arch")) != 0);
    }
    reply_free(&reply);
    return choice;
}

/* The driver stays loaded: once it is initialised, it has threads. */
static bool ask_driver(char uuid[UUID_SIZE])
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!driver)
        return false;
    int (*init)(unsigned) = dlsym(driver, "cuInit");
    int (*get_device)(int *, int) = dlsym(driver, "cuDeviceGet");
    /* Unlike its _v2, this names the whole GPU and not a MIG slice of it. */
    int (*get_uuid)(uint8_t *, int) = dlsym(driver, "cuDeviceGetUuid");
    int device;
    uint8_t bytes[16];
    if (!init || !get_device || !get_uuid || init(0) != 0 || get_device(&device, 0) != 0 ||
        get_uuid(bytes, device) != 0)
        return false;

    char *end = stpcpy(uuid, "GPU");
    for (size_t i = 0; i < sizeof bytes; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
            *end++ = '-';
        end += snprintf(end, 3, "%02x", bytes[i]);
    }
    return true;
}

bool visible_device(struct session *session, bool any_of_a_kind, char uuid[UUID_SIZE])
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!visible || !visible[0])
        return false;
    if (text_starts_with(visible, "GPU-") && strcspn(visible, ",") == UUID_SIZE - 1) {
        snprintf(uuid, UUID_SIZE, "%s", visible);
        return true;
    }
    /* Only the driver knows what a number or a shortened UUID means, and it is slow to start. */
    return has_choice(session, any_of_a_kind) && ask_driver(uuid);
}
