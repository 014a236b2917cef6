/* The dynamic symbols of a program or library that is loaded in this process. */
#pragma once

#include <link.h>
#include <stddef.h>

struct dynamic {
    const char *soname; /* or "" */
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
