/* Defines a function that takes the place of libc's, whatever libc's headers make of its name. */
#pragma once

#include <dlfcn.h>

#define HOOK(type, name, ...)                                                                      \
    __attribute__((visibility("default"))) type hook_##name(__VA_ARGS__) __asm__(#name);           \
    static __typeof__(hook_##name) *_Atomic next_##name;                                           \
    type hook_##name(__VA_ARGS__)

/* The function that the hook hides. NULL if this libc has none. */
#define NEXT(name) (next_##name ? next_##name : (next_##name = dlsym(RTLD_NEXT, #name)))
