/* A build request, decoded. All of it lives in one arena. */
#pragma once

#include "daemon/image/image.h"
#include "daemon/job/job.h"
#include "proto/error.h"
#include "proto/jit.h"

enum linker {
    LINKER_ANY,
    LINKER_NVJITLINK,
    LINKER_DRIVER
};

/* What a source's NVRTC options come to. */
struct source_options {
    struct strings passed;  /* those that go on to NVRTC */
    struct strings pch;     /* those that ask for automatic precompiled headers */
    struct strings folders; /* each -I, with a slash at its end */
    struct strings for_lto; /* those that an LTO link has to hear of, in its own words */
    const char *arch;       /* the value of -arch, or NULL */
    bool relocatable, whole_program, lto, timed;
};

struct input {
    struct part part;
    bool typed; /* the request gave its type */
    struct strings options, names;
    struct part *headers;
    size_t header_count;

    /* Set by inputs_check(). */
    struct source_options source;
    struct code_unit *units; /* for all but a source */
    struct kernels kernels;  /* for a lone cubin */
};

struct jit_value {
    bool given;
    unsigned number; /* also a boolean, or a choice's index */
    struct strings list;
};

struct request {
    struct arena *arena;
    struct input *inputs;
    size_t input_count;
    struct strings archs;
    enum emit emit;
    enum linker linker;
    struct jit_value jit[JIT_COUNT];
    const char *device, *toolkit, *cwd, *tmp; /* or NULL */
    bool verify, raw, files, exact, empty_outputs;
};
