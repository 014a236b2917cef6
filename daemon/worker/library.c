#include "daemon/worker/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/memory.h"
#include "daemon/worker/earlier_keys.h"
#include "proto/protocol.h"
#include "util/build_id.h"

static struct checksum library_checksum(void *library)
{
    struct checksum checksum;
    struct link_map *map;
    int fd =
        dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? open(map->l_name, O_RDONLY | O_CLOEXEC) : -1;
    /* What cannot be read any more is like nothing else. */
    if (!checksum_file(fd, &checksum))
        memory_randomize(&checksum, sizeof checksum);
    descriptor_close(&fd);
    return checksum;
}

struct checksum library_identify(void *library, struct hasher *identity)
{
    char id[BUILD_ID_SIZE];
    struct link_map *map;
    struct checksum checksum = library_checksum(library);
    if (build_id_in_headers(library, id)) {
        hasher_text(identity, id);
        if (!earlier_keys_fit(checksum))
            hasher_bytes(identity, (struct bytes){(const char *)&checksum, sizeof checksum});
    } else if (dlinfo(library, RTLD_DI_LINKMAP, &map) == 0) {
        struct buffer content = {0};
        int fd = open(map->l_name, O_RDONLY | O_CLOEXEC);
        buffer_read(&content, fd, GIB);
        hasher_bytes(identity, buffer_bytes(&content));
        buffer_free(&content);
        descriptor_close(&fd);
    }
    return checksum;
}

void *library_load(const char *path, const struct symbol *symbols, size_t count,
                   struct hasher *identity)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; library && i < count; i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function && !symbols[i].optional)
            return NULL;
        memcpy(symbols[i].function, &function, sizeof function);
    }
    if (library && identity)
        library_identify(library, identity);
    return library;
}
