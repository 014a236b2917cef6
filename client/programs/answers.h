/* Answers the daemon's asks, whose paths are probes with placeholders for the random names. */
#pragma once

#include "client/lib/ask.h"
#include "client/programs/names.h"
#include "client/trace/notes.h"

/* This and a name_set in hex is one more probe, which finds those names. */
#define NAMES_PREFIX "names:"

/* With `notes`, fails unless each probe still finds what it did during the compile. */
bool answers_make(const struct ask *ask, const struct names *names, struct notes *notes,
                  struct answer *answer, struct error *error);
