/* Which stored results a release passes over: those that one of its fixes could change, and no
 * others. With such a fix, raise the version of just the jobs that it concerns. */
#pragma once

#include "daemon/cache/entry.h"
#include "daemon/job/frames.h"

const char *versions_of_key(const struct job *job, const struct report *toolkit);
/* For the faults that a result shows and its key does not. */
bool versions_rule_out(const struct job *job, const struct entry *entry);
