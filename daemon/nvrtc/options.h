/* Reads a source's NVRTC options for what the daemon has to know, and has to refuse. */
#pragma once

#include "daemon/planner/request.h"

/* The order is kept. With `exact`, options are passed on as they are, but for -pch and its like. */
bool options_read(const struct strings *options, bool exact, struct arena *arena,
                  struct source_options *out, struct error *error);
