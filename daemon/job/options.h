/* Reads a source's NVRTC options for what the daemon has to know, and has to refuse. */
#pragma once

#include "daemon/base/strings.h"
#include "proto/protocol.h"

/* What a source's NVRTC options come to. */
struct source_options {
    struct strings passed;  /* those that go on to NVRTC */
    struct strings pch;     /* those that ask for automatic precompiled headers */
    struct strings folders; /* each absolute -I, with a slash at its end */
    struct strings for_lto; /* those that an LTO link has to hear of, in its own words */
    const char *arch;       /* the value of -arch, or NULL */
    bool relocatable, whole_program, lto, timed;
};

/* The order is kept. An `exact` build passes all on as they are, but for -pch and its like. Any
 * other makes an image, and -arch is taken out too. */
bool options_read(const struct strings *options, bool exact, struct arena *arena,
                  struct source_options *out, struct error *error);

/* Each -I, with a slash at its end. */
struct strings options_include_folders(const struct strings *options, struct arena *arena);

struct macro_options {
    /* NAME or NAME=VALUE, of each -D that a #define before the source could stand for. */
    struct strings definitions;
    struct strings others;
    struct strings names; /* of each -D */
    bool has_pre_include;
};

/* Takes at most `most` definitions. */
struct macro_options options_split_macros(const struct strings *options, size_t most,
                                          struct arena *arena);
