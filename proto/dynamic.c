#include "proto/dynamic.h"

#include <dlfcn.h>

struct gnu_hash {
    uint32_t bucket_count, first_symbol, filter_words, filter_shift;
    uint64_t filter[];
};

/* The table does not say how many there are. The last ends the chain that starts last. */
static size_t count_symbols(const struct gnu_hash *table)
{
    const uint32_t *buckets = (const uint32_t *)(table->filter + table->filter_words);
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

struct dynamic dynamic_read(Elf64_Addr base, const Elf64_Dyn *entries)
{
    const Elf64_Dyn *soname = find_entry(entries, DT_SONAME);
    const struct gnu_hash *gnu_hash = find_table(base, entries, DT_GNU_HASH);
    const uint32_t *old_hash = find_table(base, entries, DT_HASH);
    struct dynamic dynamic = {.names = find_table(base, entries, DT_STRTAB),
                              .symbols = find_table(base, entries, DT_SYMTAB),
                              .versions = find_table(base, entries, DT_VERSYM)};
    dynamic.soname = soname && dynamic.names ? dynamic.names + soname->d_un.d_val : "";
    dynamic.count = old_hash ? old_hash[1] : gnu_hash ? count_symbols(gnu_hash) : 0;
    dynamic.unhashed = gnu_hash ? gnu_hash->first_symbol : dynamic.count;
    return dynamic;
}

struct dynamic dynamic_of(void *handle)
{
    const struct link_map *map;
    return dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? dynamic_read(map->l_addr, map->l_ld)
                                                      : dynamic_read(0, NULL);
}
