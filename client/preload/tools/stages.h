/* A result that a hit cannot rewrite for another place, such as an object with a compressed fatbin,
 * is also kept as the files that nvcc's costly stages have left: the preprocessor, cudafe++, cicc
 * and ptxas. Those can be rewritten. They are put where nvcc will look for them, and the tracer
 * ends each of those stages as it starts. So only fatbinary and the host compiler run again, and
 * ptxas if a cubin's fields do not fit. */
#pragma once

#include "client/preload/tools/result.h"

/* The action for the command's stages, before its look-up. NULL if it has none. */
cupj_action *stages_new(cupj_client *client, const struct command *command);
/* Stores them if they can be of use. A failure costs only them. */
void stages_store(cupj_action *stages, const struct result *result, struct findings *findings,
                  const struct run *run);
/* Writes the files, in the process that is about to become nvcc. */
bool stages_restore(const cupj_action *stages, const struct command *command, struct notes *notes);
