/* Which toolkit serves a build. */
#pragma once

#include "daemon/toolkit/toolkits.h"

/* The toolkit that `wanted` names, or for NULL the default: the first that works and that the
 * driver is new enough for. NULL with no error if that cannot be told until more has loaded. A
 * broken toolkit is waited for only if no other can serve. */
struct toolkit *toolkits_choose(struct toolkits *toolkits, const char *wanted, uint64_t since,
                                struct error *error);
