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

/* Variants have the same #include lines and differ in their code. The caller frees the text. */
char *kernel_source(const struct kernel *kernel, unsigned variant);
