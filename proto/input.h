/* Tells an input's type from its content. The client and the daemon must agree on it, since the
 * client gives compiler options to sources only. */
#pragma once

#include "proto/protocol.h"
#include "util/buffer.h"

#define FATBIN_MAGIC "\x50\xED\x55\xBA"
#define LTOIR_MAGIC "\xED\x43\x4E\x7F"
#define THIN_ARCHIVE_MAGIC "!<thin>\n"

/* What is nothing else is INPUT_CUDA. LLVM bitcode is INPUT_LTOIR, and a thin archive is
 * INPUT_LIBRARY, though neither can be linked. */
enum input_type input_type_of(struct bytes data);
bool input_is_bitcode(struct bytes data);
/* The length of the PTX comment that `text` starts with, or 0. A preprocessor's line marker, such
 * as `# 1 "file"`, counts as one. */
size_t input_ptx_comment(struct bytes text);
