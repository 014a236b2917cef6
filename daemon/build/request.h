/* A build request, decoded. All of it lives in one arena. */
#pragma once

#include "daemon/image/image.h"
#include "daemon/job/job.h"
#include "daemon/job/options.h"
#include "proto/jit.h"

enum linker {
    LINKER_ANY,
    LINKER_NVJITLINK,
    LINKER_DRIVER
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
    bool exact; /* one compile, with NVRTC's own answers in place of an image */
    struct input *inputs;
    size_t input_count;
    struct strings archs;
    enum emit emit;
    enum linker linker;
    struct jit_value jit[JIT_COUNT];
    const char *device, *toolkit, *cwd, *tmp; /* or NULL */
    bool has_utc_offset;
    int32_t utc_offset;
    bool verify, raw, files, dependencies;
};

/* Brings inputs as users have them into the one form that is compiled: types, tidies, checks and
 * hashes each. It may change their bytes, and may run off the loop. */
bool inputs_check(struct request *request, struct error *error);
/* Lists the code in an input that is not a source. */
bool inputs_list(struct input *input, struct arena *arena, struct error *error);
