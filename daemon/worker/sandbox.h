/* Confines a compile worker to computing and to the descriptors that it already has. */
#pragma once

/* Returns NULL, or why it could not be done. */
const char *sandbox_enter(void);
