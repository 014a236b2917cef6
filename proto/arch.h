/* GPU architectures: sm_90, sm_90a, compute_80. */
#pragma once

#include <stdbool.h>

struct arch {
    unsigned number; /* 90 */
    char suffix;     /* 'a' for this chip alone, 'f' for its family, or 0 */
    bool virtual;    /* compute_, which is PTX */
};

struct arch_name {
    char text[24];
};

/* Takes the spellings in use: 90, 9.0, sm90, SM_90, 9.0a, compute_90. */
bool arch_parse(const char *text, struct arch *arch);
struct arch_name arch_name(struct arch arch);
bool arch_equal(struct arch a, struct arch b);
/* Whether code for `arch` can become, or run as, machine code for sm_`number`. */
bool arch_serves(struct arch arch, unsigned number);

/* If `option` is NVRTC's -arch or --gpu-architecture, its value: "sm_90" for "-arch=sm_90".
 * Otherwise NULL. `follows` is set if the option is only the name, and the next one is the value.
 */
const char *arch_option_value(const char *option, bool *follows);
