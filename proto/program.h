/* The words for compilers that a client runs by itself. docs/protocol.md describes the messages. */
#pragma once

#include "proto/protocol.h"

enum program_kind {
    PROGRAM_NVCC,
    PROGRAM_PTXAS,
    PROGRAM_COUNT
};
extern word_list program_words;
/* What may follow a program's word in the name of its file, for fnmatch() with FNM_EXTMATCH. Triton
 * has a ptxas-blackwell, and a wrapper script may start an nvcc.real. */
#define PROGRAM_SUFFIX "?(-blackwell|.real|-+([0-9.]))"

/* The first two are files. */
enum program_output {
    PROGRAM_CODE,
    PROGRAM_DEPENDENCIES,
    PROGRAM_STDOUT,
    PROGRAM_STDERR,
    PROGRAM_OUTPUT_COUNT
};
#define PROGRAM_FILE_COUNT 2
extern word_list program_output_words;

enum progress_state {
    PROGRESS_RUNNING,
    PROGRESS_DONE,
    PROGRESS_NOT_KEPT
};
extern word_list progress_words;

/* In a path that a client sends, this and a letter stand for a random name. */
#define PROGRAM_PLACEHOLDER '\x01'
