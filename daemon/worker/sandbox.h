/* Confines a compile worker to computing and to the descriptors that it already has. */
#pragma once

/* Returns NULL, or why it could not be done. */
const char *sandbox_enter(void);
/* The first call that the sandbox has failed, such as "openat(/etc/x)"; or NULL. */
const char *sandbox_denial(void);
