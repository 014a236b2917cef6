/* One run of NVRTC. */
#pragma once

#include "daemon/job/frames.h"
#include "daemon/job/layout.h"
#include "daemon/worker/work.h"
#include "proto/nvrtc.h"

/* Adds NVRTC and its builtins to `identity`, if that is not NULL. False, with the report's problem
 * set, on failure. */
bool nvrtc_load(const struct layout *layout, struct hasher *identity, struct report *report);

/* Compiles the work's job with `extra` options after its own. Sets the log, the NVRTC status, the
 * lowered names and the outputs anew. False if NVRTC failed, or made no precompiled header where
 * the job is to make one. */
bool nvrtc_run(struct work *work, const struct strings *extra);
const char *nvrtc_status_name(unsigned status);

/* Whether NVRTC has outputs that came after CUDA 12.0, such as Tile IR. They are known only by the
 * names of their functions. */
bool nvrtc_has_new_outputs(void);
/* Whether those functions take a program, as an output's do. If not, this may crash. */
bool nvrtc_new_outputs_take_programs(void);
void nvrtc_forget_new_outputs(void);

/* An NVRTC that a user has brought. It may be any code at all, so the fork server only holds its
 * files. Each fork loads it for itself, once that is inside the sandbox. */

/* For the fork server. Takes the files from the daemon. False, with the report's problem set, on
 * failure. The report must last: each fork goes by it, and fills in its own copy. */
bool user_nvrtc_receive(struct report *report);
bool user_nvrtc_is_held(void);

/* For a fork: enters the sandbox and loads the library. Returns NULL, or why it could not. */
const char *user_nvrtc_enter(void);
