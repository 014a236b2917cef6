#include "util/dynamic.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "util/buffer.h"

struct gnu_hash {
    uint32_t bucket_count, first_symbol, filter_words, filter_shift;
    uint64_t filter[];
};

static const uint32_t *buckets_of(const struct gnu_hash *table)
{
    return (const uint32_t *)(table->filter + table->filter_words);
}

/* The table does not say how many there are. The last ends the chain that starts last. */
static size_t count_symbols(const struct gnu_hash *table)
{
    const uint32_t *buckets = buckets_of(table);
    const uint32_t *chains = buckets + table->bucket_count;
    size_t last = 0;
    for (size_t i = 0; i < table->bucket_count; i++)
        last = buckets[i] > last ? buckets[i] : last;
    if (last < table->first_symbol)
        return table->first_symbol;
    while (!(chains[last - table->first_symbol] & 1))
        last++;
    return last + 1;
}

static const Elf64_Dyn *find_entry(const Elf64_Dyn *entry, Elf64_Sxword tag)
{
    while (entry && entry->d_tag != tag)
        entry = entry->d_tag == DT_NULL ? NULL : entry + 1;
    return entry;
}

/* The loader has added the base to these, unless they are read-only, as the vDSO's are. */
static const void *find_table(Elf64_Addr base, const Elf64_Dyn *entries, Elf64_Sxword tag)
{
    const Elf64_Dyn *entry = find_entry(entries, tag);
    return entry ? (const void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < base ? base : 0)) : NULL;
}

static const char *find_text(const char *names, const Elf64_Dyn *entry)
{
    return entry && names ? names + entry->d_un.d_val : "";
}

struct dynamic dynamic_read(Elf64_Addr base, const Elf64_Dyn *entries)
{
    const Elf64_Dyn *run_path = find_entry(entries, DT_RUNPATH);
    const uint32_t *old_hash = find_table(base, entries, DT_HASH);
    struct dynamic dynamic = {.hash = find_table(base, entries, DT_GNU_HASH),
                              .names = find_table(base, entries, DT_STRTAB),
                              .symbols = find_table(base, entries, DT_SYMTAB),
                              .versions = find_table(base, entries, DT_VERSYM)};
    dynamic.soname = find_text(dynamic.names, find_entry(entries, DT_SONAME));
    dynamic.run_path =
        find_text(dynamic.names, run_path ? run_path : find_entry(entries, DT_RPATH));
    dynamic.count = old_hash ? old_hash[1] : dynamic.hash ? count_symbols(dynamic.hash) : 0;
    dynamic.unhashed = dynamic.hash ? dynamic.hash->first_symbol : dynamic.count;
    return dynamic;
}

static bool defines(const struct dynamic *dynamic, size_t index, const char *name)
{
    const Elf64_Sym *symbol = &dynamic->symbols[index];
    const char *own = dynamic->names + symbol->st_name;
    while (*name && *name == *own)
        name++, own++;
    return *name == *own && symbol->st_shndx != SHN_UNDEF &&
           ELF64_ST_TYPE(symbol->st_info) == STT_FUNC;
}

static void *find_function(const struct link_map *object, const char *name)
{
    struct dynamic dynamic = dynamic_read(object->l_addr, object->l_ld);
    if (!dynamic.symbols)
        return NULL;
    size_t index = 0;
    const uint32_t *chains = NULL;
    if (dynamic.hash) {
        uint32_t hash = 5381;
        for (const char *at = name; *at; at++)
            hash = hash * 33 + (uint8_t)*at;
        const uint32_t *buckets = buckets_of(dynamic.hash);
        chains = buckets + dynamic.hash->bucket_count;
        if (!(index = buckets[hash % dynamic.hash->bucket_count]))
            return NULL;
    }
    for (; index < dynamic.count; index++) {
        if (defines(&dynamic, index, name))
            return (void *)(object->l_addr + dynamic.symbols[index].st_value);
        if (chains && chains[index - dynamic.unhashed] & 1)
            break;
    }
    return NULL;
}

/* musl has none. */
#pragma weak _r_debug

/* A library that was opened later comes after libc, so the search goes on from the start. */
void *dynamic_next(const char *name)
{
    const struct link_map *first = &_r_debug ? _r_debug.r_map : NULL, *self = first;
    while (self && self->l_ld != _DYNAMIC)
        self = self->l_next;
    void *found = NULL;
    for (const struct link_map *at = self;
         !found && at && (at = at->l_next ? at->l_next : first) != self;)
        found = find_function(at, name);
    return found;
}

struct dynamic dynamic_of(void *handle)
{
    const struct link_map *map;
    return dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? dynamic_read(map->l_addr, map->l_ld)
                                                      : dynamic_read(0, NULL);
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

/* The address that is sought comes in dlpi_addr. */
static int match_object(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct dl_phdr_info *wanted = context;
    if (!memory_at(object, wanted->dlpi_addr - object->dlpi_addr, 1).size)
        return 0;
    *wanted = *object;
    return 1;
}

static struct dl_phdr_info object_holding(const void *address)
{
    struct dl_phdr_info object = {.dlpi_addr = (Elf64_Addr)address, .dlpi_name = ""};
    dl_iterate_phdr(match_object, &object);
    return object;
}

static struct dl_phdr_info object_of(void *handle)
{
    const struct link_map *map;
    return object_holding(dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? map->l_ld : NULL);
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

static bool search_headers(const struct dl_phdr_info *object, char id[BUILD_ID_SIZE])
{
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_NOTE &&
            search_notes(memory_at(object, segment->p_vaddr, segment->p_memsz), id))
            return true;
    }
    return false;
}

bool build_id_in_headers(void *handle, char id[BUILD_ID_SIZE])
{
    struct dl_phdr_info object = object_of(handle);
    return search_headers(&object, id);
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

static void identify(struct dl_phdr_info object, char id[BUILD_ID_SIZE])
{
    if (!search_headers(&object, id) && !search_sections(&object, id))
        checksum_code(&object, id);
}

void build_id_of(void *handle, char id[BUILD_ID_SIZE])
{
    identify(object_of(handle), id);
}

void build_id_at(const void *address, char id[BUILD_ID_SIZE])
{
    identify(object_holding(address), id);
}
