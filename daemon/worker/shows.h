/* Searches what a compile gave for a text that must not have reached it. */
#pragma once

#include "daemon/job/outcome.h"

/* Whether an output has `text`, in narrow or wide characters. The log is not searched. */
bool outcome_shows(const struct outcome *outcome, struct bytes text);
