#include "daemon/image/image.h"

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
    const struct module *module;
};

static struct code_unit *add_unit(struct listing *listing, enum input_type type, struct bytes data)
{
    struct code_unit *unit = arena_zeroed(listing->arena, 1, sizeof *unit);
    unit->module = listing->module;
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
                      struct bytes more_header, struct bytes data)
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
    unit->whole_program |= listing->module->origin == MODULE_WHOLE_PROGRAM;
    unit->arch = (struct arch){.number = entry->arch, .virtual = type != INPUT_CUBIN};
    if (entry->flags & (FLAG_ACCELERATED | FLAG_FAMILY))
        unit->arch.suffix = entry->flags & FLAG_ACCELERATED ? 'a' : 'f';
}

static struct reader fatbin_entries(struct bytes data)
{
    struct fatbin_header header;
    struct reader file = {data, !bytes_start_with(data, FATBIN_MAGIC)};
    reader_copy(&file, &header, sizeof header);
    reader_bytes(&file, header.header_size - sizeof header);
    struct bytes entries = reader_bytes(&file, header.size);
    return (struct reader){entries, file.failed};
}

size_t image_fatbin_size(struct bytes data)
{
    struct reader entries = fatbin_entries(data);
    return entries.failed ? 0 : (size_t)(entries.left.data - data.data) + entries.left.size;
}

static bool list_fatbin(struct listing *listing, struct bytes data)
{
    struct reader entries = fatbin_entries(data);
    if (entries.failed)
        return false;
    while (entries.left.size) {
        struct fatbin_entry entry;
        reader_copy(&entries, &entry, sizeof entry);
        struct bytes more_header = reader_bytes(&entries, entry.header_size - sizeof entry);
        struct bytes payload = reader_bytes(&entries, entry.size);
        if (entries.failed)
            return false;
        if (entry.kind == ENTRY_PTX || entry.kind == ENTRY_CUBIN || entry.kind == ENTRY_LTOIR)
            add_entry(listing, &entry, more_header, payload);
    }
    return true;
}

static bool list_module(struct listing *listing, const struct module *module)
{
    listing->module = module;
    if (module->type == INPUT_FATBIN)
        return list_fatbin(listing, module->data);
    struct code_unit *unit = add_unit(listing, module->type, module->data);
    if (module->type == INPUT_PTX)
        return ptx_describe(module->data, unit);
    if (module->type == INPUT_CUBIN)
        return cubin_describe(module->data, unit);
    return module->type == INPUT_LTOIR && describe_ltoir(module->data, unit);
}

bool image_list(const struct module *modules, struct arena *arena, struct code_unit **units,
                struct error *error)
{
    struct code_unit *first = NULL;
    struct listing listing = {arena, &first, NULL};
    for (const struct module *module = modules; module; module = module->next)
        if (!list_module(&listing, module))
            return error_set(error, CODE_BAD_REQUEST, "%s is not a whole %s%s", module->name,
                             input_type_words[module->type],
                             module->type == INPUT_PTX ? " module: it does not start with .version"
                                                       : ": it is cut short, or something else");
    *units = first;
    return true;
}

bool image_units(struct bytes data, enum input_type type, struct arena *arena,
                 struct code_unit **units)
{
    struct container container;
    struct error ignored = {0};
    return container_open("", type, data, arena, &container, &ignored) &&
           image_list(container.modules, arena, units, &ignored);
}

const struct code_unit *image_next_module(const struct code_unit *unit)
{
    const struct module *module = unit->module;
    while (unit && unit->module == module)
        unit = unit->next;
    return unit;
}

/* Names with a dot are the assembler's own. */
static bool defines_nothing(struct bytes cubin)
{
    struct elf elf;
    if (!elf_open(&elf, cubin))
        return false;
    for (size_t i = 0; i < elf.symbol_count; i++) {
        struct elf_symbol symbol = elf_symbol(&elf, i);
        if (symbol.entry.st_size && symbol.entry.st_shndx != SHN_UNDEF && !strchr(symbol.name, '.'))
            return false;
    }
    return true;
}

bool image_fatbin_is_empty(struct bytes data, struct arena *arena)
{
    struct code_unit *unit = NULL;
    bool seen = false;
    for (image_units(data, INPUT_FATBIN, arena, &unit); unit; unit = unit->next) {
        if (unit->type == INPUT_CUBIN && !defines_nothing(unit->data))
            return false;
        seen |= unit->type == INPUT_CUBIN;
    }
    return seen;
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
