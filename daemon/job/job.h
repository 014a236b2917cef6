/* A job is all that a worker is told, and so all that a step's key has to cover.
 *
 * What is not in the key does not reach the compiler. It learns the client's current folder only
 * where that can change the result, and a number derived from the job replaces the pid in internal
 * names. */
#pragma once

#include "daemon/base/digest.h"
#include "daemon/base/strings.h"
#include "proto/arch.h"
#include "proto/protocol.h"

/* job/kind.c has a row for each. The numbers are in keys, so a new kind goes last. */
enum job_kind {
    JOB_COMPILE,          /* parts: the source, then its in-request headers */
    JOB_PRECOMPILE,       /* likewise; writes a precompiled header to the passed descriptor */
    JOB_LINK,             /* parts: the inputs, in order */
    JOB_BUNDLE,           /* parts: images, each named for its architecture */
    JOB_DRIVER_LINK,      /* options: "CUjit_option=value" in decimal */
    JOB_VERIFY,           /* parts: the image; names: its kernels */
    JOB_PROBE,            /* lists the GPUs, without a context */
    JOB_HOLD,             /* only makes the context */
    JOB_EXACT_COMPILE,    /* a compile just as NVRTC makes it in the client's own process */
    JOB_EXACT_PRECOMPILE, /* a precompiled header for those */
    JOB_ACTION,           /* parts: the two halves of the key of what a client makes by itself */
    JOB_KIND_COUNT
};

enum job_flag {
    JOB_TIMED = 2,        /* debug or line information, which records the files' times */
    JOB_MAY_RELOCATE = 4, /* switch to -rdc if the source needs the device runtime */
    JOB_ANY_FOLDER = 8,   /* of the folder in the source's name, only the length is in the key */
    JOB_LTO = 16          /* a link with LTO; or a compile to LTO-IR, which records `cwd` */
};

enum output {
    OUTPUT_CUBIN,
    OUTPUT_PTX,
    OUTPUT_LTOIR,
    OUTPUT_NAMED, /* all that NVRTC has, each under its name; its own place stays empty */
    OUTPUT_OTHER,
    OUTPUT_COUNT
};

struct part {
    enum input_type type;
    const char *name;
    struct bytes data;

    /* For the key. These are not sent to the worker. */
    struct digest digest; /* of `data` */
    bool needs_unpacking; /* as its struct container says */
};

struct job {
    struct arena *arena; /* keeps the job alive, and all it points to */
    enum job_kind kind;
    unsigned flags;
    enum output output;
    struct arch arch;
    const char *cwd;     /* the client's where the output depends on it, and otherwise "" */
    const char *device;  /* a UUID, for the driver's jobs */
    const char *runtime; /* the path of libcudadevrt.a, for JOB_DRIVER_LINK */
    struct strings options;
    struct strings names;
    struct strings client_folders; /* where the client's files win over the toolkit's */
    struct strings trusted_macros; /* for a precompiled header: no header may define these anew */
    struct part *parts;
    size_t part_count;
    /* The client's time zone, in seconds. It is in no key, as what reads the clock is not kept. */
    bool has_utc_offset;
    int32_t utc_offset;
    uint32_t seed; /* set by job_hash() */
    /* With a precompiled header's descriptor, and otherwise NULL. It changes no result, and so is
     * in no key. */
    const struct shortcut *shortcut;
};

struct job *job_new(struct arena *arena, enum job_kind kind, size_t part_count);
/* Adds the job to `hasher`, and derives its seed. */
void job_hash(struct job *job, struct hasher *hasher);
size_t job_size(const struct job *job);
/* The folder of the source's name, with its slash; empty for a bare name. */
struct bytes job_folder(const struct job *job);
/* The same if the key leaves it out, and otherwise empty. */
struct bytes job_unkeyed_folder(const struct job *job);

/* The job as a frame for a worker. The caller owns it. */
struct buffer job_frame(const struct job *job);
/* The job points into `bytes`. NULL if they are malformed. */
struct job *job_decode(struct bytes bytes, struct arena *arena);

void strings_encode(const struct strings *strings, struct buffer *out);
struct strings strings_decode(struct reader *reader, struct arena *arena);

/* How a compile has to be put to NVRTC, for a precompiled header to fit it. */

/* The texts that the daemon makes up have this in their names. A result that shows it is not what a
 * plain compile would give. */
#define PCH_MARK "cupj-precompiled-"
#define PCH_SOURCE_NAME PCH_MARK "headers.cu"
#define PCH_HEADER_PREFIX "/cupj/" PCH_MARK

struct shortcut {
    struct bytes opening; /* in place of the source's first `replaced` bytes */
    size_t replaced;
    struct strings options;                    /* in place of the job's */
    struct strings header_names, header_texts; /* beside the job's */
    struct bytes log;                          /* what the precompiled headers had to say */
};

/* A job with the same seed and a source, options and headers as `shortcut` says. */
struct job *shortcut_apply(const struct shortcut *shortcut, const struct job *job);

/* A compile's texts in memory that have the same base name.
 *
 * NVRTC takes two of them for one file, and so may pass over the second #include, if their folders
 * are one. It joins each name to the current folder, drops "." and "..", and then asks the disk. */

bool job_has_namesakes(const struct job *job);
/* Whether NVRTC may take the file at `path` for one of the job's texts, or not, by what a ".." that
 * follows a link means on the client's disk. */
bool job_may_mistake(const struct job *job, const char *path);
/* The base names that their folders may have, given the current one; empty if there are none. The
 * names lie in the job's arena, and the caller frees the set. */
struct string_set namesake_folders(const struct job *job, const char *cwd);
