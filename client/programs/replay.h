/* Does what the program would have done, from the daemon's reply. */
#pragma once

#include "client/programs/command.h"
#include "proto/message.h"

/* On failure nothing has been printed, so the program can still run and say what is wrong. */
bool replay(const struct command *command, const struct message *reply, struct error *error);
