/* The daemon's flags, which are its only configuration. */
#pragma once

#include "daemon/base/strings.h"

enum gpu_mode {
    GPU_AUTO,
    GPU_HOLD,
    GPU_OFF
};

struct config {
    struct arena *arena; /* lasts as long as the daemon */
    const char *socket;
    const char *cache_dir; /* or NULL */
    struct strings toolkits;
    unsigned workers;
    uint64_t job_timeout_ms, idle_exit_ms, user_toolkit_idle_ms;
    size_t job_memory, memory_size, cache_size, pch_size, user_toolkit_size;
    enum gpu_mode gpu;
    bool user_toolkits;
    bool program_results;
    bool share_users;
    bool private;
    uint16_t metrics_port; /* or 0 */
    /* Each of these may be NULL. */
    const char *remote, *remote_key, *remote_password, *remote_ca, *remote_cert, *remote_cert_key;
};

/* Exits, after saying why, on --help, --version or a bad flag. */
void config_parse(struct config *config, char **arguments, struct arena *arena);
