/* A worker's life: take a job from the daemon, run it, send the outcome. */
#pragma once

#include "daemon/worker/work.h"

/* What runs each kind of job. */
extern void (*const runners[JOB_KIND_COUNT])(struct work *);

/* Readies a fresh fork for NVIDIA's code. Returns why it can run no job, or NULL. */
const char *serve_isolate(bool sandboxed);
_Noreturn void serve_jobs(int socket, bool sandboxed);
