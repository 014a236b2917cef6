/* The CUDA sources that the benchmark compiles. */
#pragma once

struct kernel {
    const char *name;
    const char *includes;
    const char *code; /* depends on the constant `variant` */
    unsigned repeats; /* how many compiles in a row give a steady time */
};

extern const struct kernel kernel_small, kernel_fp16, kernel_cub, kernel_thrust, kernel_groups,
    kernel_curand;
/* Compiles at once, to an image of a quarter of a MiB. */
extern const struct kernel kernel_bulky;

/* The CUB kernel after a typedef, and after WARNING_HEADER, which has to be in the current folder.
 */
extern const struct kernel kernel_cub_typedef, kernel_cub_warning;
#define WARNING_HEADER "warns.h"

/* `variant` is that constant's value. The caller frees the text. */
char *kernel_source(const struct kernel *kernel, const char *first_line, const char *variant);
