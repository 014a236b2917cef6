#include "util/dynamic.h"

#include <dlfcn.h>
#include <stdbool.h>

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
