/* Sets a fork server up with one toolkit, and proves that it works. */
#pragma once

#include "daemon/job/frames.h"

/* Fills the report, with its problem if there is one. `changes` gets changes_descriptor(). */
void tools_load(const char *root, struct report *report, int *changes);
/* Likewise for an NVRTC that a user has brought, whose files come on the server's socket. */
void tools_take_users(struct report *report);
