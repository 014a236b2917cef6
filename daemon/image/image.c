#include "daemon/image/image.h"

#include <ar.h>
#include <ctype.h>
#include <limits.h>
#include <lz4.h>
#include <string.h>

#include "daemon/image/cubin.h"
#include "daemon/image/elf.h"
#include "daemon/image/ptx.h"

struct fatbin_header {
    char magic[4];
    uint16_t version, header_size;
    uint64_t size;
};

struct fatbin_entry {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t compressed_size, options_offset;
    uint16_t minor, major;
    uint32_t arch;
    uint32_t name_offset, name_size;
    uint64_t flags;
};

enum {
    ENTRY_PTX = 1,
    ENTRY_CUBIN = 2,
    ENTRY_LTOIR = 8,
    FLAGS_COMPRESSED = 0xF000,
    FLAG_LZ4 = 0x2000,
    FULL_SIZE_AT = 8, /* in what follows struct fatbin_entry in an entry's header */
    FLAG_ACCELERATED = 0x100000,
    FLAG_FAMILY = 0x200000
};

struct listing {
    struct arena *arena;
    struct code_unit **end;
};

static struct code_unit *add_unit(struct listing *listing, enum input_type type, struct bytes data)
{
    struct code_unit *unit = arena_zeroed(listing->arena, 1, sizeof *unit);
    unit->type = type;
    unit->data = data;
    *listing->end = unit;
    listing->end = &unit->next;
    return unit;
}

static bool describe_ltoir(struct bytes data, struct code_unit *unit)
{
    enum {
        VERSION_AT = 4,
        FIELDS_AT = 24,
        FIELD_ARCH = 1
    };
    unit->arch.virtual = true;
    if (!bytes_start_with(data, LTOIR_MAGIC) || data.size < FIELDS_AT + 4)
        return false;
    unit->version = (uint8_t)data.data[VERSION_AT] * 100U + (uint8_t)data.data[VERSION_AT + 1];
    struct reader reader = {bytes_after(data, FIELDS_AT), false};
    uint32_t field = reader_u32(&reader);
    if ((field & 0xFFFF) == FIELD_ARCH)
        unit->arch.number = (field >> 16) / 10;
    return true;
}

static void add_entry(struct listing *listing, const struct fatbin_entry *entry,
                      struct bytes more_header, struct bytes data, bool whole_program)
{
    enum input_type type = entry->kind == ENTRY_PTX     ? INPUT_PTX
                           : entry->kind == ENTRY_CUBIN ? INPUT_CUBIN
                                                        : INPUT_LTOIR;
    struct code_unit *unit =
        add_unit(listing, type, entry->flags & FLAGS_COMPRESSED ? bytes_of("") : data);
    if (type == INPUT_CUBIN)
        cubin_describe(unit->data, unit);
    else
        unit->version = entry->major * 100U + entry->minor;
    if (entry->flags & FLAG_LZ4 && entry->compressed_size <= data.size) {
        struct reader size = {bytes_after(more_header, FULL_SIZE_AT), false};
        reader_copy(&size, &unit->full_size, sizeof unit->full_size);
        unit->lz4 = (struct bytes){data.data, entry->compressed_size};
    }
    unit->whole_program |= whole_program;
    unit->arch = (struct arch){.number = entry->arch, .virtual = type != INPUT_CUBIN};
    if (entry->flags & (FLAG_ACCELERATED | FLAG_FAMILY))
        unit->arch.suffix = entry->flags & FLAG_ACCELERATED ? 'a' : 'f';
}

static bool list_fatbin(struct listing *listing, struct bytes data, bool whole_program)
{
    struct fatbin_header header;
    struct reader file = {data, false};
    reader_copy(&file, &header, sizeof header);
    reader_bytes(&file, header.header_size - sizeof header);
    struct reader entries = {reader_bytes(&file, header.size), false};
    if (file.failed || !bytes_start_with(data, FATBIN_MAGIC))
        return false;
    while (entries.left.size) {
        struct fatbin_entry entry;
        reader_copy(&entries, &entry, sizeof entry);
        struct bytes more_header = reader_bytes(&entries, entry.header_size - sizeof entry);
        struct bytes payload = reader_bytes(&entries, entry.size);
        if (entries.failed)
            return false;
        if (entry.kind == ENTRY_PTX || entry.kind == ENTRY_CUBIN || entry.kind == ENTRY_LTOIR)
            add_entry(listing, &entry, more_header, payload, whole_program);
    }
    return true;
}

static bool list_object(struct listing *listing, struct bytes data)
{
    struct elf elf;
    if (!elf_open(&elf, data) || elf.header.e_machine == EM_CUDA)
        return false;
    struct bytes relocatable = elf_find(&elf, "__nv_relfatbin");
    struct bytes fatbin = relocatable.size ? relocatable : elf_find(&elf, ".nv_fatbin");
    return fatbin.size == 0 || list_fatbin(listing, fatbin, relocatable.size == 0);
}

struct reader image_archive(struct bytes data)
{
    return (struct reader){bytes_after(data, SARMAG), !bytes_start_with(data, ARMAG)};
}

bool image_next_object(struct reader *archive, struct bytes *object)
{
    while (archive->left.size && !archive->failed) {
        struct ar_hdr header;
        reader_copy(archive, &header, sizeof header);
        size_t size = 0;
        for (size_t i = 0; i < sizeof header.ar_size && isdigit((uint8_t)header.ar_size[i]); i++)
            size = size * 10 + (size_t)(header.ar_size[i] - '0');
        struct bytes member = reader_bytes(archive, size);
        archive->left = bytes_after(archive->left, size % 2);
        if (bytes_start_with(member, ELFMAG) && input_type_of(member) == INPUT_OBJECT) {
            *object = member;
            return true;
        }
    }
    return false;
}

static bool list_library(struct listing *listing, struct bytes data)
{
    struct reader archive = image_archive(data);
    for (struct bytes object; image_next_object(&archive, &object);)
        if (!list_object(listing, object))
            return false;
    return !archive.failed;
}

static bool list_units(struct listing *listing, struct bytes data, enum input_type type)
{
    switch (type) {
    case INPUT_PTX:
        return ptx_describe(data, add_unit(listing, type, data));
    case INPUT_CUBIN:
        return cubin_describe(data, add_unit(listing, type, data));
    case INPUT_LTOIR:
        return describe_ltoir(data, add_unit(listing, type, data));
    case INPUT_FATBIN:
        return list_fatbin(listing, data, false);
    case INPUT_OBJECT:
        return list_object(listing, data);
    case INPUT_LIBRARY:
        return list_library(listing, data);
    default:
        return false;
    }
}

bool image_units(struct bytes data, enum input_type type, struct arena *arena,
                 struct code_unit **units)
{
    struct code_unit *first = NULL;
    if (!list_units(&(struct listing){arena, &first}, data, type))
        return false;
    *units = first;
    return true;
}

struct bytes image_decompress(const struct code_unit *unit, struct arena *arena)
{
    enum {
        BEST_RATIO = 255
    };
    if (!unit->lz4.size || unit->full_size / BEST_RATIO > unit->lz4.size ||
        unit->full_size > INT_MAX)
        return bytes_of("");
    char *out = arena_zeroed(arena, unit->full_size + 1, 1);
    int size = LZ4_decompress_safe(unit->lz4.data, out, (int)unit->lz4.size, (int)unit->full_size);
    return (struct bytes){out, size == (int)unit->full_size ? unit->full_size : 0};
}

struct kernels image_kernels(struct bytes data, enum input_type type, struct arena *arena)
{
    if (type == INPUT_CUBIN)
        return cubin_kernels(data, arena);
    return type == INPUT_PTX ? ptx_kernels(data, arena) : (struct kernels){0};
}
