/* Confines a compile worker to computing and to the descriptors that it already has. */
#pragma once

/* Returns NULL, or why it could not be done. */
const char *sandbox_enter(void);
/* The first call that the sandbox has failed, such as "openat(/etc/x)"; or NULL. */
const char *sandbox_denial(void);

/* A file that is open already, and the made-up path under which it can be opened again. */
struct loan {
    const char *path;
    int fd;
};

/* Lets the dynamic loader, which knows only paths, read these files. A zeroed row ends them, and
 * NULL withdraws them. */
void sandbox_lend(const struct loan *files);
