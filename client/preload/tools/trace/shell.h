/* A shell reads variables and folders without the calls that have hooks, and decides by them. So
 * it may only run one command whose words are all spelled out. These refuse anything else. */
#pragma once

#include "client/preload/tools/notes.h"

/* nvcc starts each of its programs with `sh -c`. */
void shell_check_arguments(struct notes *notes, char **arguments);
/* A wrapper such as `exec gcc-12 "$@"`. */
void shell_check_script(struct notes *notes, const char *path);
