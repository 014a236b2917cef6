/* As much of PTX as it takes to recognise it, tidy it and list its kernels. */
#pragma once

#include "daemon/image/image.h"

/* Whether the first thing after any comments is .version. */
bool ptx_recognise(struct bytes text);
bool ptx_describe(struct bytes text, struct code_unit *unit);
struct kernels ptx_kernels(struct bytes text, struct arena *arena);
/* The assembler stops at any byte over 127, even in a comment. Replaces those in comments by '?'.
 */
void ptx_tame_comments(char *text, size_t size);
