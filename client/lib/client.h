/* A client is a socket's name and a pool of idle connections. A call takes a connection for itself,
 * so there is no lock for threads to wait on, or for fork() to leave held. */
#pragma once

#include <stdatomic.h>

#include "client/lib/connection.h"
#include "client/lib/encode.h"

#define IDLE_CONNECTIONS 64

struct cupj_client {
    char *named;  /* NULL if the socket is to be sought */
    char *record; /* the file to note builds in, or NULL */
    /* Gets the results that the daemon sends, in place of the job's spool; or NULL. */
    void (*take_result)(void *context, struct bytes result);
    void *result_context;
    atomic_int patience_ms, backoff_ms;
    _Atomic uint64_t last_hang;
    atomic_bool on_private; /* the private socket was the last to answer */
    struct nvrtc_names toolkits;
    _Atomic(struct connection *) idle[IDLE_CONNECTIONS];
};

/* An idle connection, which the daemon may have closed meanwhile; or NULL. */
struct connection *client_take(cupj_client *client);
/* Takes the connection, and keeps it for the next call if it is idle and there is room. */
void client_keep(cupj_client *client, struct connection *connection);

/* The job's other clients hear of it too, if they have the same socket and the same patience. */
void client_note_hang(cupj_client *client);
bool client_is_backing_off(const cupj_client *client);
