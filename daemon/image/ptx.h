/* As much of PTX as it takes to tidy it and list its kernels. */
#pragma once

#include "daemon/image/image.h"

bool ptx_describe(struct bytes text, struct code_unit *unit);
struct kernels ptx_kernels(struct bytes text, struct arena *arena);
/* The assembler stops at any byte over 127, even in a comment. Replaces those in comments by '?'.
 */
void ptx_tame_comments(char *text, size_t size);
/* nvJitLink does not recognise PTX that has a line marker before .version. Overwrites those with
 * blanks. */
void ptx_blank_opening_markers(char *text, size_t size);
