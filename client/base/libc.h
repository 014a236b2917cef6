/* The preload and the tracer are preloaded into programs with any C library, where they must load
 * and do no harm. add_preload() in client/preload/CMakeLists.txt links them so. */
#pragma once

#include <gnu/libc-version.h>
#include <stdbool.h>
#include <string.h>

#define LIBC_TEXT_OF(number) #number
#define LIBC_VERSION_OF(major, minor) LIBC_TEXT_OF(major) "." LIBC_TEXT_OF(minor)

#pragma weak gnu_get_libc_version

/* Whether it is the glibc that cupj was built for, or a later one. Any other may lack a function,
 * whose address is then NULL. */
static inline bool libc_is_ours(void)
{
    return gnu_get_libc_version &&
           strverscmp(gnu_get_libc_version(), LIBC_VERSION_OF(__GLIBC__, __GLIBC_MINOR__)) >= 0;
}
