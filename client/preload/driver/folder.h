/* NVIDIA's ComputeCache: the folder in which the driver keeps what it compiles, and what nvJitLink,
 * NVRTC and the libraries that use them do. cupj stands behind it, and adds no file to it.
 *
 * This is how the driver uses it:
 *
 *   - In cuInit() it reads $CUDA_CACHE_DISABLE and $CUDA_CACHE_PATH, and makes the folder.
 *   - To look an entry up, it takes a read lock on the file "index", and calls fopen() on a path
 *     like FOLDER/c/9/0123456789abcd with "rb". The sixteen digits are a hash of what it compiles.
 *   - To store one, it takes a write lock, drops old entries, makes the subfolders, and calls
 *     fopen() with "wb".
 *
 * If it cannot make a folder or write the index, it goes on without a cache. So those calls are
 * made to succeed, and its entries are then in cupj alone. Any other call is left as it is. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* `caller` is the return address of the hooked call. These keep errno. */

/* What getenv("CUDA_CACHE_PATH") returns, where its real value is `value`. */
char *folder_variable(char *value, const void *caller);
/* What fopen() returns, where the real one has returned `file`. */
FILE *folder_opened(const char *path, const char *mode, FILE *file, const void *caller);
/* Whether a mkdir() that has failed is to succeed. */
bool folder_is_made_up(const char *path, const void *caller);

/* The code at `caller` compiles PTX. The summary names it if it does so without the cache. */
void folder_see_compiler(const void *caller);
