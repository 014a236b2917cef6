/* The servers that the benchmark starts, and a bare client of theirs. */
#pragma once

#include <sys/types.h>

#include "client/lib/cupj.h"
#include "proto/message.h"
#include "util/buffer.h"

/* A cupjd of the benchmark's own, in the scratch folder. One runs at a time. */

struct daemon {
    pid_t pid;
    char *socket;
    cupj_client *client;
    cJSON *ping;
    const cJSON *toolkit; /* the default one, in `ping` */
    char *headers;        /* that toolkit's include folder */
};

/* Returns once the toolkit is ready. `flag` may be NULL. */
struct daemon daemon_start(const char *flag);
void daemon_stop(struct daemon *daemon);
/* Empties its caches, and stops it making precompiled headers. */
void daemon_clear(const struct daemon *daemon);

/* A figure of `stats`, such as ("cache", "memory"); or -1 if there is none. */
double daemon_stat(const struct daemon *daemon, const char *group, const char *name);
/* Waits for that figure to reach `least`. False if `seconds` pass first. */
bool daemon_await(const struct daemon *daemon, const char *group, const char *name, double least,
                  double seconds);
/* A size in bytes from the process's status, such as "VmRSS". */
double daemon_memory(const struct daemon *daemon, const char *key);
/* Builds `request` through `client`, and fails unless it came from `tier`. Sets `reply_size`,
 * unless NULL, to the size of the reply on the wire. */
void daemon_expect(cupj_client *client, const cupj_request *request, const char *tier,
                   size_t *reply_size);

/* The protocol below libcupj. */

/* The very bytes that libcupj sends for `request`. */
struct buffer wire_capture(const cupj_request *request);
/* The paths, each ended by a NUL, whose stamps the daemon wants before it answers `request`. */
struct buffer wire_stamped_paths(const char *socket, const cupj_request *request);

/* Servers that do no work: they answer each request with so many bytes. */

struct echo_sizes {
    size_t request, reply;
};

struct echo_client {
    int fd;
    struct echo_sizes sizes;
};

/* Each forks a server, for process_stop() to end. The blocking one takes a single client. */
pid_t echo_start_blocking(struct echo_sizes sizes);
pid_t echo_start_libuv(struct echo_sizes sizes);

/* Connects to the server started last. The caller closes `fd`. */
struct echo_client echo_connect(struct echo_sizes sizes);
/* An action on a client: one round trip. */
void echo_call(void *client);
