#include "daemon/image/cubin.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/image/elf.h"

enum {
    FIRST_ABI_WITH_NOTES = 8, /* CUDA 13, and sm_100 on in CUDA 12 */
    OLD_FLAG_ACCELERATED = 0x800,
    FLAG_ACCELERATED = 0x8, /* in CUDA 12 only, which has .note.nv.cuver for .note.nv.cuinfo */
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
    if (elf_find(elf, ".note.nv.cuver").size && elf->header.e_flags & FLAG_ACCELERATED)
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
    bool accelerated = flags & OLD_FLAG_ACCELERATED;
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

struct kernels cubin_kernels(struct bytes data, struct arena *arena)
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
