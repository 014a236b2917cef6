/* Starts a private daemon. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "client/lib/status.h"

enum launch_state {
    LAUNCH_DONE,
    LAUNCH_LATE,  /* no daemon answered in time, but one may yet */
    LAUNCH_FAILED /* the reason has been printed */
};

/* Waits until a daemon answers `client`, be it ours or one that another process started first. It
 * listens on `named`, or on the private socket if that is NULL. */
enum launch_state launch_daemon(cupj_client *client, const char *named, int timeout_ms);
/* The path of one of cupj's files, given relative to this program's folder. False if it is not
 * there. */
bool launch_path(const char *relative, char path[PATH_MAX]);
/* Makes the user's cache folder, which is on this node. False if there is no place for it. If it is
 * not where the user would look for it, `moved` says why: with CODE_DENIED if that folder is
 * closed, and with CODE_UNAVAILABLE if it is on a network file system or there is none. */
bool launch_cache_folder(char cache[PATH_MAX], struct error *moved);
