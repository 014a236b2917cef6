#include "util/build_id.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <unistd.h>

#include "util/buffer.h"

static int match_object(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct dl_phdr_info *wanted = context;
    if (object->dlpi_addr != wanted->dlpi_addr)
        return 0;
    *wanted = *object;
    return 1;
}

static struct dl_phdr_info object_of(void *handle)
{
    const struct link_map *map;
    struct dl_phdr_info object = {.dlpi_name = ""};
    if (dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0) {
        object.dlpi_addr = map->l_addr;
        dl_iterate_phdr(match_object, &object);
    }
    return object;
}

/* Empty unless all of it lies in one of the object's readable segments. */
static struct bytes memory_at(const struct dl_phdr_info *object, Elf64_Addr address, size_t size)
{
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_R && size <= segment->p_filesz &&
            address - segment->p_vaddr <= segment->p_filesz - size)
            return (struct bytes){(const char *)(object->dlpi_addr + address), size};
    }
    return bytes_of("");
}

static struct bytes padded(struct reader *reader, size_t size)
{
    struct bytes bytes = reader_bytes(reader, size);
    reader_bytes(reader, -size % 4);
    return bytes;
}

static bool search_notes(struct bytes notes, char id[BUILD_ID_SIZE])
{
    for (struct reader reader = {notes, false}; reader.left.size && !reader.failed;) {
        Elf64_Nhdr note;
        reader_copy(&reader, &note, sizeof note);
        struct bytes owner = padded(&reader, note.n_namesz);
        struct bytes body = padded(&reader, note.n_descsz);
        if (note.n_type != NT_GNU_BUILD_ID || !bytes_start_with(owner, "GNU") || !body.size)
            continue;
        for (size_t i = 0; i < body.size && i < BUILD_ID_SIZE / 2; i++)
            snprintf(id + 2 * i, 3, "%02x", (uint8_t)body.data[i]);
        return true;
    }
    return false;
}

bool build_id_in_headers(void *handle, char id[BUILD_ID_SIZE])
{
    struct dl_phdr_info object = object_of(handle);
    for (size_t i = 0; i < object.dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object.dlpi_phdr[i];
        if (segment->p_type == PT_NOTE &&
            search_notes(memory_at(&object, segment->p_vaddr, segment->p_memsz), id))
            return true;
    }
    return false;
}

/* The wheels up to 12.8 were patched after their link, which moved the note and left its program
 * header behind. The file only says where to look: it may no longer be the one that was loaded. */
static bool search_sections(const struct dl_phdr_info *object, char id[BUILD_ID_SIZE])
{
    int fd = open(object->dlpi_name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    Elf64_Ehdr header = {0};
    bool found = false, readable = pread(fd, &header, sizeof header, 0) == sizeof header;
    for (size_t i = 0; readable && !found && i < header.e_shnum; i++) {
        Elf64_Shdr section;
        off_t offset = (off_t)(header.e_shoff + i * sizeof section);
        readable = pread(fd, &section, sizeof section, offset) == sizeof section;
        found = readable && section.sh_type == SHT_NOTE &&
                search_notes(memory_at(object, section.sh_addr, section.sh_size), id);
    }
    close(fd);
    return found;
}

static void checksum_code(const struct dl_phdr_info *object, char id[BUILD_ID_SIZE])
{
    uint64_t sum = 0, size = 0;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W)) {
            sum = 31 * sum + bytes_checksum(memory_at(object, segment->p_vaddr, segment->p_filesz));
            size += segment->p_filesz;
        }
    }
    snprintf(id, BUILD_ID_SIZE, "%016lx%08lx", sum, size);
}

void build_id_of(void *handle, char id[BUILD_ID_SIZE])
{
    struct dl_phdr_info object = object_of(handle);
    if (!build_id_in_headers(handle, id) && !search_sections(&object, id))
        checksum_code(&object, id);
}
