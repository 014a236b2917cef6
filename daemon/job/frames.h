/* What the daemon and its child processes say to each other.
 *
 * A fork server loads vendor code once and forks workers. It has a packet socket to the daemon,
 * sends one report, and then trades `struct control`. It never sees a user's input and never runs a
 * user's library, and the daemon trusts it.
 *
 * A worker has a stream socket and trades frames. It runs vendor code on users' input, and the
 * daemon trusts nothing that it sends. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "daemon/base/digest.h"
#include "proto/jit.h"
#include "proto/protocol.h"
#include "util/checksum.h"
#include "util/dynamic.h"

/* The first argument of cupj-worker. Raise it with any change to what the two programs exchange. A
 * worker of another version says so in a report, which must always begin with its problem. */
#define FRAMES_VERSION "frames-5"

enum {
    FORK_SERVER_SOCKET = 3,
    MOST_ARCHS = 64,
    MOST_GUESSES = 1024 /* in one ask */
};

/* The files of an NVRTC that a user has brought. Its fork server is first sent a packet with each.
 */
enum user_file {
    USER_FILE_LIBRARY,
    USER_FILE_BUILTINS,
    USER_FILE_COUNT
};

/* What a toolkit's start-up test can turn off. */
enum feature {
    FEATURE_HEADERS,
    FEATURE_CURRENT_FOLDER,
    FEATURE_PCH,
    FEATURE_NEW_OUTPUTS,
    FEATURE_USES, /* see worker/uses.h */
    FEATURE_THREADS,
    FEATURE_COUNT
};
extern word_list feature_words;

/* A toolkit's fork server passes with it a descriptor that turns readable when the toolkit changes.
 */
struct report {
    char problem[640]; /* why the server is of no use; or "" */
    unsigned version;  /* major * 100 + minor, of NVRTC or of the driver */
    char release[24];  /* 13.0.88 */
    char build_id[BUILD_ID_SIZE];
    char checksum[CHECKSUM_HEX_SIZE]; /* of all the bytes of NVRTC and its builtins */
    unsigned linker_version, ptx_version, ltoir_version; /* 0 without nvJitLink */
    bool no_relocatable_output, linker_lacks[JIT_COUNT]; /* what its nvJitLink cannot do */
    bool has_headers, has_fatbin;
    bool takes_pch_options;
    bool lists_pch_names; /* its workers can tell which names a precompiled header has looked up */
    char off[FEATURE_COUNT][256]; /* why the feature is off; or "" */
    unsigned archs[MOST_ARCHS], arch_count;
    char library[PATH_MAX];
    char runtime[PATH_MAX]; /* libcudadevrt.a, or "" */

    /* What keys are made of. None depends on the node. */
    struct digest compiler; /* NVRTC and its builtins; or the driver */
    struct digest headers;
    struct digest header_times;
    struct digest linker; /* nvJitLink, nvFatbin and the device runtime */
};

enum control_type {
    CONTROL_FORK, /* with the worker's socket */
    CONTROL_FORKED,
    CONTROL_KILL,
    CONTROL_EXITED,
    CONTROL_CHANGED /* the toolkit on disk is no longer the one that is loaded */
};

struct control {
    enum control_type type;
    uint32_t worker;
    int status;         /* from waitpid() */
    bool out_of_memory; /* the server killed it for that */
};

enum frame_type {
    FRAME_JOB,     /* to the worker: a job, perhaps with a precompiled header's descriptor */
    FRAME_STARTED, /* from it: empty */
    FRAME_ASK,     /* from it: the path that it waits for, then guesses; each with a NUL */
    FRAME_FILE,    /* to it: struct served_file, then the content */
    FRAME_DONE,    /* from it: an outcome */
    FRAME_LAST     /* likewise, and the worker wants no further job */
};

struct frame {
    uint32_t type;
    uint32_t size;
};

struct served_file {
    uint32_t kind;     /* enum stamp_kind */
    uint32_t identity; /* the same for all paths to one file */
    int64_t mtime_ns;
};

/* Starts a frame in an empty buffer. frame_end() then fills in its size. */
static inline void frame_begin(struct buffer *out, enum frame_type type)
{
    buffer_add(out, &(struct frame){type, 0}, sizeof(struct frame));
}

static inline void frame_end(struct buffer *out)
{
    if (!out->failed)
        ((struct frame *)out->data)->size = (uint32_t)(out->size - sizeof(struct frame));
}
