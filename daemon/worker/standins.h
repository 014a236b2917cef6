/* Small stand-ins for the standard headers, which NVRTC lacks. */
#pragma once

/* Calls add() with each one's name and text, which are valid only during the call. */
void standins_each(void (*add)(const char *name, const char *text));
