/* Checks what cJSON does not, before cJSON sees a line from a stranger.
 *
 * cJSON accepts invalid UTF-8 and bad escapes, cuts a string at \u0000, rounds large numbers, and
 * can take forty times the text in memory. */
#pragma once

#include "proto/protocol.h"

/* Stands for \u0000 in a checked line, and so in cJSON's strings. It is not UTF-8, so nothing else
 * can be taken for it. */
#define JSON_NUL "\xC0\x80"

#define JSON_ID_SIZE 128

/* Rewrites `line` in place and may shorten it. `id` gets the JSON text of the message's id, digit
 * for digit, or "null"; it is set on failure too, if the line got that far. */
bool json_check_line(char *line, size_t *size, char id[JSON_ID_SIZE], struct error *error);

/* Turns each JSON_NUL of a string that cJSON made back into a NUL, in place. */
struct bytes json_restore_nuls(char *string);
