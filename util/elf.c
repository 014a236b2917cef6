#include "util/elf.h"

#include <string.h>

static struct reader reader_at(struct bytes bytes, size_t offset)
{
    return (struct reader){bytes_after(bytes, offset), false};
}

/* Cuts a string table after its last NUL, so that each offset within it gives a whole string. */
static struct bytes string_table(struct bytes data)
{
    const char *last = memrchr(data.data, '\0', data.size);
    return (struct bytes){data.data, last ? (size_t)(last - data.data) + 1 : 0};
}

struct elf_section elf_section(const struct elf *elf, size_t index)
{
    struct elf_section section;
    struct reader reader = reader_at(elf->file, elf->header.e_shoff + index * sizeof(Elf64_Shdr));
    reader_copy(&reader, &section.header, sizeof section.header);
    section.name = bytes_after(elf->section_names, section.header.sh_name).data;
    size_t size = section.header.sh_type == SHT_NOBITS ? 0 : section.header.sh_size;
    reader = reader_at(elf->file, section.header.sh_offset);
    section.data = reader_bytes(&reader, size);
    return section;
}

bool elf_open(struct elf *elf, struct bytes file)
{
    struct elf opened = {.file = file};
    struct reader reader = reader_at(file, 0);
    reader_copy(&reader, &opened.header, sizeof opened.header);
    const Elf64_Ehdr *header = &opened.header;
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_ident[EI_CLASS] != ELFCLASS64 ||
        header->e_shentsize != sizeof(Elf64_Shdr))
        return false;

    /* Counts too large for the header are kept in section 0. */
    Elf64_Shdr zero = elf_section(&opened, 0).header;
    opened.section_count = header->e_shnum ? header->e_shnum : zero.sh_size;
    size_t names = header->e_shstrndx == SHN_XINDEX ? zero.sh_link : header->e_shstrndx;
    if (opened.section_count > bytes_after(file, header->e_shoff).size / sizeof(Elf64_Shdr) ||
        header->e_phnum > bytes_after(file, header->e_phoff).size / sizeof(Elf64_Phdr) ||
        names >= opened.section_count)
        return false;
    opened.section_names = string_table(elf_section(&opened, names).data);

    for (size_t i = 0; i < opened.section_count && !opened.symbol_count; i++) {
        struct elf_section section = elf_section(&opened, i);
        if (section.header.sh_type == SHT_SYMTAB && section.data.size >= sizeof(Elf64_Sym)) {
            opened.symbols = section.data;
            opened.symbol_count = section.data.size / sizeof(Elf64_Sym);
            opened.symbol_names = string_table(elf_section(&opened, section.header.sh_link).data);
        }
    }
    *elf = opened;
    return true;
}

struct bytes elf_find(const struct elf *elf, const char *name)
{
    for (size_t i = 0; i < elf->section_count; i++) {
        struct elf_section section = elf_section(elf, i);
        if (strcmp(section.name, name) == 0)
            return section.data;
    }
    return (struct bytes){0};
}

struct elf_symbol elf_symbol(const struct elf *elf, size_t index)
{
    struct elf_symbol symbol;
    struct reader reader = reader_at(elf->symbols, index * sizeof(Elf64_Sym));
    reader_copy(&reader, &symbol.entry, sizeof symbol.entry);
    symbol.name = bytes_after(elf->symbol_names, symbol.entry.st_name).data;
    return symbol;
}
