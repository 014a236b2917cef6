/* Text that came from a user or a compiler, and may be anything. */
#pragma once

#include "util/buffer.h"

#define UTF8_BOM "\xEF\xBB\xBF"
#define WHITE_SPACE " \t\n\v\f\r"

/* The length of the UTF-8 character that `text` starts with, or 0 if it is not one. */
size_t utf8_length(struct bytes text);
bool utf8_valid(struct bytes text);
struct bytes text_without_bom(struct bytes text);
/* A file's secret, without a BOM or a final line end. So it does not matter which editor saved it
 * on which node. */
struct bytes text_as_secret(struct bytes content);
/* Turns each CR that no LF follows into one. NVIDIA's tools would let a // comment run on past it.
 */
void text_mend_line_ends(char *text, size_t size);

/* Appends `text` so that a terminal or a log shows it and does not obey it: control characters and
 * stray bytes become \xNN. Characters in `kept`, such as a newline, pass. */
void text_add_plain(struct buffer *out, struct bytes text, const char *kept);
/* The same into an array of `size` bytes, where it is cut if need be. */
void text_copy_plain(char *out, size_t size, const char *text);
