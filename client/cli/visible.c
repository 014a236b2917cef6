#include "client/cli/visible.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* From cuda.h. */
enum {
    DEVICE_MAJOR = 75,
    DEVICE_MINOR = 76
};

enum {
    ARCH_SIZE = 32
};

static bool has_choice(const cJSON *devices, bool any_of_a_kind)
{
    const cJSON *device;
    cJSON_ArrayForEach (device, devices) {
        const cJSON *next = device->next;
        if (next &&
            (!any_of_a_kind || strcmp(json_text(device, "arch"), json_text(next, "arch")) != 0))
            return true;
    }
    return false;
}

/* The first that has this value, or NULL. */
static const cJSON *find(const cJSON *devices, const char *key, const char *value)
{
    const cJSON *device;
    cJSON_ArrayForEach (device, devices)
        if (strcasecmp(json_text(device, key), value) == 0)
            return device;
    return NULL;
}

/* The driver stays loaded: once it is initialised, it has threads. */
static bool ask_driver(char uuid[UUID_SIZE], char arch[ARCH_SIZE])
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!driver)
        return false;
    int (*init)(unsigned) = dlsym(driver, "cuInit");
    int (*get_device)(int *, int) = dlsym(driver, "cuDeviceGet");
    int (*get_attribute)(int *, int, int) = dlsym(driver, "cuDeviceGetAttribute");
    /* The daemon calls this too. Without _v2, it names the whole GPU and not a MIG slice of it. */
    int (*get_uuid)(uint8_t *, int) = dlsym(driver, "cuDeviceGetUuid_v2");
    int device, major, minor;
    uint8_t bytes[16];
    if (!init || !get_device || !get_attribute || !get_uuid || init(0) != 0 ||
        get_device(&device, 0) != 0 || get_uuid(bytes, device) != 0 ||
        get_attribute(&major, DEVICE_MAJOR, device) != 0 ||
        get_attribute(&minor, DEVICE_MINOR, device) != 0)
        return false;

    char *end = stpcpy(uuid, "GPU");
    for (size_t i = 0; i < sizeof bytes; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
            *end++ = '-';
        end += snprintf(end, 3, "%02x", bytes[i]);
    }
    snprintf(arch, ARCH_SIZE, "sm_%d%d", major, minor);
    return true;
}

static bool choose(const cJSON *devices, const char *visible, bool any_of_a_kind,
                   char uuid[UUID_SIZE])
{
    bool is_whole = strcspn(visible, ",") == UUID_SIZE - 1;
    bool names_gpu = is_whole && text_starts_with(visible, "GPU-");
    if (names_gpu || (is_whole && text_starts_with(visible, "MIG-"))) {
        snprintf(uuid, UUID_SIZE, "GPU%s", visible + strlen("GPU"));
        if (find(devices, "uuid", uuid))
            return true;
    }
    /* Only the driver knows what a number or a shortened UUID means, or which slice a GPU's UUID
     * stands for. It is slow to start. */
    char arch[ARCH_SIZE];
    if (!(names_gpu || has_choice(devices, any_of_a_kind)) || !ask_driver(uuid, arch))
        return names_gpu;
    /* The driver shows a process only some of the slices, so the daemon may not see this one. */
    const cJSON *alike = find(devices, "arch", arch);
    if (any_of_a_kind && alike)
        snprintf(uuid, UUID_SIZE, "%s", json_text(alike, "uuid"));
    return true;
}

bool visible_device(struct session *session, bool any_of_a_kind, char uuid[UUID_SIZE])
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!visible || !visible[0])
        return false;
    struct reply reply = session_ask(session, "devices");
    bool chosen = choose(json_member(reply.json, "devices"), visible, any_of_a_kind, uuid);
    reply_free(&reply);
    return chosen;
}
