/* Confines a worker to computing and to the descriptors that it already has. */
#pragma once

enum sandbox {
    SANDBOX_STRANGER, /* for a library that a user has brought: one thread */
    SANDBOX_COMPILER, /* threads too, for split compilation */
    SANDBOX_GPU       /* and the driver's calls to its devices */
};

/* Confines all threads of the process. Returns NULL, or why it could not be done. */
const char *sandbox_enter(enum sandbox sandbox);
/* The first call that the sandbox has failed, such as "openat(/etc/x)"; or NULL. */
const char *sandbox_denial(void);
void sandbox_forget_denial(void);

/* Returns a descriptor for the caller, or -1 with errno set. It runs in a signal handler. EPERM
 * counts as a denial. */
typedef int sandbox_opener(const char *path, int flags);

/* Has `opener` answer each open(), also the dynamic loader's. NULL withdraws it. */
void sandbox_open_with(sandbox_opener *opener);
