/* Checks what cJSON does not, before cJSON sees a line from a stranger.
 *
 * cJSON accepts invalid UTF-8 and bad escapes, cuts a string at \u0000, rounds large numbers, and
 * can take forty times the text in memory. */
#pragma once

#include "proto/error.h"

/* Stands for \u0000 in a guarded line, and so in cJSON's strings. It is not UTF-8, so nothing else
 * can be taken for it. */
#define GUARD_NUL "\xC0\x80"

#define GUARD_ID_SIZE 128

/* Rewrites `line` in place and may shorten it. `id` gets the JSON text of the message's id, digit
 * for digit, or "null"; it is set on failure too, if the line got that far. */
bool guard_line(char *line, size_t *size, char id[GUARD_ID_SIZE], struct error *error);

/* Turns each GUARD_NUL of a string that cJSON made back into a NUL, in place. */
struct bytes guard_restore(char *string);
