/* The record file: a job's builds, noted by all of its processes, to be replayed later.
 *
 * It opens with the line "cupj record 1". Each entry is a mark, a 64-bit checksum, and as a sized
 * item the request's own log (request.h). So the numbers of its tags and the words of its fields
 * are part of this format: add to them, and change none.
 *
 * On a network file system, a writer that cannot get the file's lock adds to FILE.part-HOST, which
 * has the same format and is read with the file. */
#pragma once

#include "client/lib/request.h"

/* With the host's name for each %h. */
struct buffer record_path(const char *pattern);
/* Appends the builds to the file that `pattern` names. A build goes on if its record fails. */
void record_append(const char *pattern, const cupj_request *const *requests,
                   cupj_result *const *results, size_t count, const char *cwd);
