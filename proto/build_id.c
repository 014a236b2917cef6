#include "proto/build_id.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

#include "proto/buffer.h"

struct search {
    const struct link_map *library;
    struct bytes id;
};

static struct bytes padded(struct reader *reader, size_t size)
{
    struct bytes bytes = reader_bytes(reader, size);
    reader_bytes(reader, -size % 4);
    return bytes;
}

static int search_object(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    if (object->dlpi_addr != search->library->l_addr)
        return 0;
    for (const Elf64_Phdr *at = object->dlpi_phdr; at < object->dlpi_phdr + object->dlpi_phnum;
         at++) {
        struct reader notes = {{(const char *)(object->dlpi_addr + at->p_vaddr), at->p_memsz},
                               false};
        while (at->p_type == PT_NOTE && notes.left.size && !notes.failed) {
            Elf64_Nhdr note;
            reader_copy(&notes, &note, sizeof note);
            struct bytes owner = padded(&notes, note.n_namesz);
            struct bytes body = padded(&notes, note.n_descsz);
            if (note.n_type == NT_GNU_BUILD_ID && bytes_start_with(owner, "GNU"))
                search->id = body;
        }
    }
    return 1;
}

bool build_id_of(void *handle, char id[BUILD_ID_SIZE])
{
    struct search search = {0};
    if (dlinfo(handle, RTLD_DI_LINKMAP, &search.library) != 0)
        return false;
    dl_iterate_phdr(search_object, &search);
    for (size_t i = 0; i < search.id.size && i < BUILD_ID_SIZE / 2; i++)
        snprintf(id + 2 * i, 3, "%02x", (uint8_t)search.id.data[i]);
    return search.id.size > 0;
}
