/* What the loader has mapped of a program or library in this process. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stddef.h>

/* Its dynamic symbols. */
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

/* A request names one very build of NVRTC by an id, in hex. A handle is one from dlopen(). */

#define BUILD_ID_SIZE 65

/* The GNU build id, if the library's program headers lead to one. */
bool build_id_in_headers(void *handle, char id[BUILD_ID_SIZE]);
/* The GNU build id, wherever it is; or, for a library with none, a checksum of its code. */
void build_id_of(void *handle, char id[BUILD_ID_SIZE]);
/* The same for the object that holds `address`. Unlike dladdr(), it waits for no other thread's
 * dlopen() to run its constructors. */
void build_id_at(const void *address, char id[BUILD_ID_SIZE]);
