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

/* Opens the driver's files for the GPUs' workers, which can open none.
 *
 * The driver opens its devices again for each mapping, and loads its compiler at first need. A
 * filter cannot see paths, and many nodes have no Landlock. So the fork server judges each one. */

/* For the fork server, before it forks. `library` is the path of the driver's libcuda. */
void broker_allow_driver(const char *library);
/* The descriptor that turns readable when a worker asks, which the caller owns; or -1. */
int broker_open(void);
void broker_serve(int requests);

/* For a worker, before it enters its sandbox. */
void broker_join(void);
/* A sandbox_opener. */
int broker_ask(const char *path, int flags);
