/* Defines a function that takes the place of libc's, whatever libc's headers make of its name. */
#pragma once

#include <dlfcn.h>

#define HOOK(type, name, ...)                                                                      \
    __attribute__((visibility("default"))) type hook_##name(__VA_ARGS__) __asm__(#name);           \
    static void *_Atomic next_##name;                                                              \
    type hook_##name(__VA_ARGS__)

/* The function that the hook hides. NULL if this libc has none. */
#define NEXT(name) ((__typeof__(hook_##name) *)hook_next(&next_##name, #name))

static inline void *hook_next(void *_Atomic *known, const char *name)
{
    if (!*known)
        *known = dlsym(RTLD_NEXT, name);
    return *known;
}
