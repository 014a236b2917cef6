#include "client/preload/nvrtc/imports.h"

#include <stdio.h>
#include <string.h>

#include "client/preload/common/objects.h"
#include "client/preload/nvrtc/wrappers.h"
#include "util/buffer.h"
#include "util/dynamic.h"

/* The loader runs one thread's callbacks at a time, so these need no lock. */
static unsigned long long searched_at; /* its count of objects ever loaded */
static char found[IMPORT_NAME_SIZE];

struct search {
    char *name;
    bool begun;
};

static void search_imports(const struct dl_phdr_info *object, const Elf64_Dyn *entries)
{
    struct dynamic dynamic = dynamic_read(object->dlpi_addr, entries);
    /* A program that is not position-independent has some imports among its hashed symbols. */
    size_t count = object->dlpi_addr ? dynamic.unhashed : dynamic.count;
    for (size_t i = 0; i < count && !found[0]; i++) {
        const char *name = dynamic.names + dynamic.symbols[i].st_name;
        /* NVRTC itself imports those of its builtins. */
        if (dynamic.symbols[i].st_shndx == SHN_UNDEF &&
            (text_starts_with(name, "nvrtc") || text_starts_with(name, "__nvrtc")) &&
            !text_starts_with(name, "__nvrtc_builtins") && !wrapper_knows(name))
            snprintf(found, sizeof found, "%s", name);
    }
}

static int search_object(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    bool known = !search->begun && object->dlpi_adds == searched_at;
    search->begun = true;
    searched_at = object->dlpi_adds;
    for (size_t i = 0; i < object->dlpi_phnum && !known; i++)
        if (object->dlpi_phdr[i].p_type == PT_DYNAMIC)
            search_imports(object,
                           (const void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr));
    memcpy(search->name, found, sizeof found);
    return known;
}

bool imports_find_unknown(char name[IMPORT_NAME_SIZE])
{
    dl_iterate_phdr(search_object, &(struct search){name, false});
    return name[0];
}
