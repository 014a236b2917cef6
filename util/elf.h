/* Reads 64-bit ELF files that nobody vouches for: cubins, and host objects with device code. */
#pragma once

#include <elf.h>

#include "util/buffer.h"

struct elf {
    struct bytes file;
    Elf64_Ehdr header;
    size_t section_count;
    struct bytes section_names;
    struct bytes symbols, symbol_names;
    size_t symbol_count;
};

struct elf_section {
    Elf64_Shdr header;
    const char *name;
    struct bytes data; /* empty for a section that takes no room in the file */
};

struct elf_symbol {
    Elf64_Sym entry;
    const char *name;
};

/* False if `file` is not ELF, or is cut short. */
bool elf_open(struct elf *elf, struct bytes file);
struct elf_section elf_section(const struct elf *elf, size_t index);
/* The data of the first section of that name; NULL data if there is none. */
struct bytes elf_find(const struct elf *elf, const char *name);
struct elf_symbol elf_symbol(const struct elf *elf, size_t index);
