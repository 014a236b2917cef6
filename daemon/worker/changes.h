/* Notices that the toolkit on disk is no longer the one that this fork server loaded. */
#pragma once

#include <stdbool.h>

/* Call it before reading `path`, so that no change falls in between. */
void changes_watch(const char *path);
/* Watches only for `path` being a link that is pointed elsewhere, as /usr/local/cuda can be. */
void changes_watch_link(const char *path);
/* An inotify descriptor for the watched paths, which the caller then owns; or -1. */
int changes_descriptor(void);
/* Looks at each path again, for what inotify misses: a write from another node, above all. */
bool changes_found(void);
