/* All that libcupj-programs.so exports: one function, which does the work of this process, an nvcc
 * or a ptxas, before its main() begins. */
#pragma once

#include <limits.h>

#include "proto/error.h"
#include "proto/program.h"

struct invocation {
    enum program_kind program;
    const char *path; /* of the program's file */
    char **words;
    const char *preload; /* the drop-in, as $LD_PRELOAD names it */
    const char *tracer;  /* libcupj-trace.so */
    bool may_ask;        /* the daemon has not hung lately */
};

struct verdict {
    enum {
        VERDICT_NO_COMPILE, /* the program is to go on, and there is nothing to report */
        VERDICT_GO_ON,      /* nothing is done yet */
        VERDICT_RAN,        /* it has run, in a child */
        VERDICT_SERVED
    } state;
    int status;      /* as wait() gives it, once the work is done */
    enum tier tier;  /* if it was served */
    double saved_ms; /* of CPU time */
    bool daemon_hung;
    char source[PATH_MAX];
    struct error
        not_kept; /* its code is CODE_OK if the result came from the cache, or went there */
};

typedef void serve_function(const struct invocation *invocation, struct verdict *verdict);
__attribute__((visibility("default"))) serve_function cupj_serve_program;
