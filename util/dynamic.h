/* The dynamic symbols of a program or library that is loaded in this process. */
#pragma once

#include <link.h>
#include <stddef.h>

struct dynamic {
    const char *soname, *run_path; /* or "" */
    const struct gnu_hash *hash;   /* or NULL */
    const char *names;
    const Elf64_Sym *symbols;
    const Elf64_Versym *versions; /* one for each symbol; or NULL */
    size_t count;
    size_t unhashed; /* a library's imports are all among the first so many */
};

/* `base` is the address at which the object was loaded. */
struct dynamic dynamic_read(Elf64_Addr base, const Elf64_Dyn *entries);
/* For a handle from dlopen(). */
struct dynamic dynamic_of(void *handle);
/* The function that the loader would bind `name` to if this library did not define it; or NULL. It
 * calls nothing, so unlike dlsym() it is safe before libc is ready, and under an allocator's lock.
 */
void *dynamic_next(const char *name);
