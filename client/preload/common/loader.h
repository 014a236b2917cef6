/* The preload's dealings with the dynamic loader. */
#pragma once

#include <limits.h>
#include <link.h>
#include <stdbool.h>

/* NULL for an address that lies in none. */
const struct link_map *object_at(const void *address);
const struct link_map *object_of_preload(void);
/* Of a file of cupj's, whose `name` is relative to the preload's own folder. */
bool preload_path(const char *name, char path[PATH_MAX]);
/* Whether `first` was loaded before `second`. */
bool object_precedes(const struct link_map *first, const struct link_map *second);
/* Looks in the object, and then in those that it was linked against. `version` may be NULL. */
void *object_find(const struct link_map *object, const char *name, const char *version);
/* Looks in the object alone. */
void *object_own(const struct link_map *object, const char *name, const char *version);
/* Such as "libcuda.so.1". "" for the program, and for NULL. */
const char *object_name(const struct link_map *object);
/* False for NULL. */
bool object_has_nvrtcs_name(const struct link_map *object);
/* Whether it is NVIDIA's library, and not a framework's shim with the same exports. */
bool object_is_nvrtc(const struct link_map *object);

/* The function that `name` would be without the preload: libc's, or another preload's. It is kept
 * in `found`. Both are safe before libc is ready. */
void *next_function(void *_Atomic *found, const char *name);
void *next_dlsym(void *handle, const char *name);

/* The one lock over the preload's lists. A child of fork() finds it free. Nobody calls the loader
 * while holding it, since a library's constructor may call NVRTC. */
void lock(void);
void unlock(void);
