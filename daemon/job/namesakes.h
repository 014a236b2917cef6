/* A compile's texts in memory that have the same base name.
 *
 * NVRTC takes two of them for one file, and so may pass over the second #include, if their folders
 * are one. It joins each name to the current folder, drops "." and "..", and then asks the disk. */
#pragma once

#include "daemon/base/string_set.h"
#include "daemon/job/job.h"

bool job_has_namesakes(const struct job *job);
/* Whether NVRTC may take the file at `path` for one of the job's texts, or not, by what a ".." that
 * follows a link means on the client's disk. */
bool job_may_mistake(const struct job *job, const char *path);
/* The base names that their folders may have, given the current one; empty if there are none. The
 * names lie in the job's arena, and the caller frees the set. */
struct string_set namesake_folders(const struct job *job, const char *cwd);
