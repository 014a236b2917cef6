#include "daemon/image/image.h"

#include <ctype.h>
#include <limits.h>
#include <lz4.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/elf.h"
#include "util/text.h"

enum {
    FIRST_ABI_WITH_NOTES = 8, /* CUDA 13, and sm_100 on in CUDA 12 */
    OLD_CUBIN_ACCELERATED = 0x800,
    CUBIN_ACCELERATED = 0x8, /* in CUDA 12 only, which has .note.nv.cuver for .note.nv.cuinfo */
    SYMBOL_IS_KERNEL = 0x10,
    FORMAT_SIZED = 4,
    COMPAT_ACCELERATED = 0x09,
    INFO_STACK_BYTES = 0x12,
    INFO_REGISTERS = 0x2F,
    RESERVED_SHARED_BYTES = 1024 /* from sm_90, at the start of a linked kernel's shared section */
};

/* .nv.info and .nv.compat are lists of these. */
struct attribute {
    uint8_t format, tag;
    uint16_t value; /* for FORMAT_SIZED, the size of what follows */
};

static bool next_attribute(struct reader *reader, struct attribute *attribute, struct reader *body)
{
    reader_copy(reader, attribute, sizeof *attribute);
    size_t size = attribute->format == FORMAT_SIZED ? attribute->value : 0;
    *body = (struct reader){reader_bytes(reader, size), false};
    return !reader->failed;
}

static bool is_accelerated(const struct elf *elf)
{
    if (elf_find(elf, ".note.nv.cuver").size && elf->header.e_flags & CUBIN_ACCELERATED)
        return true;
    struct reader reader = {elf_find(elf, ".nv.compat"), false}, body;
    for (struct attribute attribute; next_attribute(&reader, &attribute, &body);)
        if (attribute.tag == COMPAT_ACCELERATED)
            return attribute.value & 1;
    return false;
}

static void describe(const struct elf *elf, struct code_unit *unit)
{
    uint32_t flags = elf->header.e_flags;
    unsigned version = elf->header.e_version;
    bool accelerated = flags & OLD_CUBIN_ACCELERATED;
    if (elf->header.e_ident[EI_ABIVERSION] >= FIRST_ABI_WITH_NOTES) {
        struct reader note = {bytes_after(elf_find(elf, ".note.nv.cuinfo"), 28), false};
        version = reader_u32(&note) & 0xFFFF;
        accelerated = is_accelerated(elf);
        flags >>= 8;
    }
    unit->arch = (struct arch){.number = flags & 0xFF, .suffix = accelerated ? 'a' : 0};
    unit->version = version / 10 * 100 + version % 10;
    unit->whole_program = elf->header.e_type == ET_EXEC;
}

bool cubin_describe(struct bytes data, struct code_unit *unit)
{
    struct elf elf;
    if (!elf_open(&elf, data) || elf.header.e_machine != EM_CUDA)
        return false;
    describe(&elf, unit);
    return true;
}

static bool is_kernel(const struct elf_symbol *symbol)
{
    /* The device runtime brings dozens of private kernels that are not the user's. */
    return ELF64_ST_TYPE(symbol->entry.st_info) == STT_FUNC &&
           symbol->entry.st_other & SYMBOL_IS_KERNEL && symbol->entry.st_shndx != SHN_UNDEF &&
           !memmem(symbol->name, strnlen(symbol->name, 80), "_cuda_device_runtime_", 21);
}

/* Kernels by the index of their symbol, and by the index of their code's section. */
struct index {
    struct kernel **by_symbol, **by_section;
};

static void read_info(const struct elf *elf, const struct index *index)
{
    struct reader reader = {elf_find(elf, ".nv.info"), false}, body;
    for (struct attribute attribute; next_attribute(&reader, &attribute, &body);) {
        uint32_t symbol = reader_u32(&body), value = reader_u32(&body);
        struct kernel *kernel = symbol < elf->symbol_count ? index->by_symbol[symbol] : NULL;
        if (kernel && attribute.tag == INFO_REGISTERS)
            kernel->registers = value;
        else if (kernel && attribute.tag == INFO_STACK_BYTES && value != UINT32_MAX)
            kernel->local_bytes = value; /* CUDA 12.4 and 12.5 give it twice */
    }
}

/* Returns the size of the __constant__ variables, which all kernels of a module share. */
static uint64_t read_sections(const struct elf *elf, const struct index *index)
{
    struct code_unit unit;
    describe(elf, &unit);
    uint64_t reserved = unit.whole_program && unit.arch.number >= 90 ? RESERVED_SHARED_BYTES : 0;
    uint64_t constant_bytes = 0;
    for (size_t i = 0; i < elf->section_count; i++) {
        struct elf_section section = elf_section(elf, i);
        uint64_t size = section.header.sh_size;
        size_t code = section.header.sh_info;
        struct kernel *kernel = code < elf->section_count ? index->by_section[code] : NULL;
        if (strcmp(section.name, ".nv.constant3") == 0)
            constant_bytes = size;
        else if (kernel && text_starts_with(section.name, ".nv.shared."))
            kernel->shared_bytes = size >= reserved ? size - reserved : size;
        else if (kernel && text_starts_with(section.name, ".nv.local."))
            kernel->local_bytes += size;
    }
    return constant_bytes;
}

/* Read from the ELF, since asking the assembler for its report changes the cubin's bytes. */
static struct kernels cubin_kernels(struct bytes data, struct arena *arena)
{
    struct kernels kernels = {0};
    struct elf elf;
    if (!elf_open(&elf, data))
        return kernels;

    /* Crafted symbols could all share one long name, and so ask for a reply of any size. */
    size_t most = 0, name_budget = data.size;
    for (size_t i = 0; i < elf.symbol_count; i++) {
        struct elf_symbol symbol = elf_symbol(&elf, i);
        most += is_kernel(&symbol);
    }
    kernels.items = arena_zeroed(arena, most, sizeof *kernels.items);
    struct index index = {memory_zeroed(elf.symbol_count, sizeof(struct kernel *)),
                          memory_zeroed(elf.section_count, sizeof(struct kernel *))};
    for (size_t i = 0; i < elf.symbol_count; i++) {
        struct elf_symbol symbol = elf_symbol(&elf, i);
        if (!is_kernel(&symbol))
            continue;
        if (__builtin_sub_overflow(name_budget, strlen(symbol.name), &name_budget))
            break;
        struct kernel *kernel = &kernels.items[kernels.count++];
        *kernel = (struct kernel){.name = symbol.name, .measured = true};
        index.by_symbol[i] = kernel;
        if (symbol.entry.st_shndx < elf.section_count)
            index.by_section[symbol.entry.st_shndx] = kernel;
    }
    read_info(&elf, &index);
    uint64_t constant_bytes = read_sections(&elf, &index);
    for (size_t i = 0; i < kernels.count; i++)
        kernels.items[i].constant_bytes = constant_bytes;
    free(index.by_symbol);
    free(index.by_section);
    return kernels;
}

static bool is_word_byte(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '$' || c == '%' || c == '.';
}

/* The length of the comment, string, word or single other byte that `text` starts with. */
static size_t piece_length(struct bytes text)
{
    size_t length = input_ptx_comment(text);
    if (length)
        return length;
    if (text.data[0] == '"') {
        const char *end = memchr(text.data + 1, '"', text.size - 1);
        return end ? (size_t)(end - text.data) + 1 : text.size;
    }
    while (length < text.size && is_word_byte(text.data[length]))
        length++;
    return length ? length : 1;
}

/* Empty at the end. */
static struct bytes next_token(struct bytes *text)
{
    while (text->size) {
        struct bytes piece = {text->data, piece_length(*text)};
        *text = bytes_after(*text, piece.size);
        if (!isspace((unsigned char)piece.data[0]) && !input_ptx_comment(piece))
            return piece;
    }
    return *text;
}

static bool next_is(struct bytes *text, const char *word)
{
    return bytes_equal(next_token(text), bytes_of(word));
}

/* The next token as a short C string. */
static const char *next_word(struct bytes *text, char word[32])
{
    struct bytes token = next_token(text);
    snprintf(word, 32, "%.*s", (int)(token.size < 31 ? token.size : 31), token.data);
    return word;
}

static bool ptx_describe(struct bytes text, struct code_unit *unit)
{
    char word[32];
    struct arch version; /* 8.7 has the shape of an architecture */
    text = text_without_bom(text);
    if (!next_is(&text, ".version"))
        return false;
    if (arch_parse(next_word(&text, word), &version))
        unit->version = version.number / 10 * 100 + version.number % 10;
    if (next_is(&text, ".target"))
        arch_parse(next_word(&text, word), &unit->arch);
    unit->arch.virtual = true;
    return true;
}

static struct kernels ptx_kernels(struct bytes text, struct arena *arena)
{
    struct strings names = {0};
    while (text.size)
        if (next_is(&text, ".entry"))
            strings_add(&names, arena, arena_text(arena, next_token(&text)));
    struct kernels kernels = {arena_zeroed(arena, names.count, sizeof(struct kernel)), names.count};
    for (size_t i = 0; i < names.count; i++)
        kernels.items[i].name = names.items[i];
    return kernels;
}

void ptx_tame_comments(char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        struct bytes rest = {text + at, size - at};
        bool comment = input_ptx_comment(rest) > 0;
        size_t end = at + piece_length(rest);
        for (; comment && at < end; at++)
            if ((unsigned char)text[at] > 127)
                text[at] = '?';
        at = end;
    }
}

void ptx_blank_opening_markers(char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        size_t comment = input_ptx_comment((struct bytes){text + at, size - at});
        if (!comment && !isspace((unsigned char)text[at]))
            return;
        if (text[at] == '#')
            memset(text + at, ' ', comment);
        at += comment ? comment : 1;
    }
}

/* Fatbins, LTO-IR, and units of any type. */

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

const struct code_unit *image_next_module(const struct code_unit *unit)
{
    const struct module *module = unit->module;
    while (unit && unit->module == module)
        unit = unit->next;
    return unit;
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
