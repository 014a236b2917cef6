/* The module's id, which nvcc puts into internal names, such as _b7c9161a_9_kernel_cu_443890f4: the
 * CRC of the source's real path, its name, and its first external name, or the CRC of that if it is
 * long. If it has none, the last part is the CRC of the source's time and the current folder, and a
 * process id. The id is then timed. */
#pragma once

#include <limits.h>
#include <time.h>

#include "util/buffer.h"

enum {
    MODULE_SIZE = NAME_MAX + 48,
    MODULE_CRC_DIGITS = 8
};

/* All of it but the last part. Returns the length. */
size_t module_spell(const char *real_source, char out[MODULE_SIZE]);
/* The CRC that the last part of a timed one starts with, and a NUL. */
void module_spell_time(time_t written, const char *real_cwd, char *out);
bool module_is_timed(struct bytes last_part);
/* Puts `new` for each `old`, which is as long. In PTX, also where it is listed as numbers. */
void module_replace(struct buffer *output, const char *old, const char *new);

/* Whether preprocessed text can ask the front end for any file's path, as by __builtin_FILE(). From
 * glibc 2.38, each assert() does so for its own file. That does not count, and the marker that
 * names the file is appended to `asserts`. */
bool text_has_path_builtin(const char *text, struct buffer *asserts);

bool code_is_ptx(struct bytes code);
/* PTX lists the names of inlined functions as numbers, in lines such as ".b8 95,90,78". This
 * appends those bytes, if the code is PTX. */
void code_add_listed(struct buffer *code);
