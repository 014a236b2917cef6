/* Decides where a compile goes: to the daemon if that can serve it, and otherwise to the real
 * library. */
#pragma once

#include "client/preload/nvrtc/program.h"

int compile(struct library *library, nvrtc_handle handle, int count, const char *const *options);
/* Brings the real library up to date, by making the compile that it was spared, and leaves the
 * program to it. For the rare call whose answer only it knows. Takes NULL. */
void compile_catch_up(struct program *program, const char *why);
