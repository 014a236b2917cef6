/* Brings inputs as users have them into the one form that is hashed and compiled. */
#pragma once

#include "daemon/build/request.h"

/* Types, tidies, checks and hashes each input. It may change their bytes, and may run off the loop.
 */
bool inputs_check(struct request *request, struct error *error);
/* Lists the code in an input that is not a source. */
bool inputs_list(struct input *input, struct arena *arena, struct error *error);
