#include "proto/program.h"

word_list program_words = {"nvcc", "ptxas", NULL};
word_list program_output_words = {"code", "dependencies", "stdout", "stderr", NULL};
word_list progress_words = {"running", "done", "not_kept", NULL};
