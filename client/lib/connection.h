/* One socket to the daemon, with its unsent output and unparsed input. It has one user at a time.
 */
#pragma once

#include <sys/types.h>

#include "client/lib/status.h"
#include "proto/message.h"

/* The longest that a connect() or a blocking recv() waits. */
#define TICK_MS 100

#define TENANT_VARIABLE "CUPJ_TENANT_FILE"

/* The value of one of cupj's variables; NULL if it is empty. */
const char *variable_value(const char *name);

/* Appends the file's secret. Fails with CODE_BAD_REQUEST. */
bool tenant_read_secret(const char *path, struct buffer *secret, struct error *error);

struct connection {
    int fd;
    bool trusted;    /* it may be served files */
    bool is_private; /* it was found on the user's private socket */
    pid_t pid;       /* of the process that connected */
    dev_t device;    /* with the inode, what the descriptor was then */
    ino_t inode;
    uint64_t last_id;
    bool has_secret; /* it has named its tenant by one */

    struct buffer output;
    size_t sent;
    bool refusing; /* the daemon takes no more, though it may have more to say */

    struct buffer input;
    size_t consumed;
    size_t line_size;       /* how much of the next line is known to hold no newline */
    struct message message; /* that line once it is whole, until its blobs have come too */
    bool ended;

    int64_t silent_ms;
    bool pinged;
};

/* Connects, decides how far to trust what answers, and introduces its tenant. With `named` NULL,
 * tries the system's socket and then the private one. Fails with CODE_BUSY if a listener's backlog
 * stayed full for a tick. */
struct connection *connection_open(const char *named, struct error *error);
/* Whether this process made it, and has not closed its descriptor since. */
bool connection_is_ours(const struct connection *connection);
/* Hangs up, if the connection is ours. Takes NULL. */
void connection_free(struct connection *connection);
/* Whether it stands between messages both ways, so that another call can use it. */
bool connection_is_idle(const struct connection *connection);

size_t connection_unsent(const struct connection *connection);
/* Takes `message`, and sends what can go without waiting. */
bool connection_send(struct connection *connection, struct buffer message, struct error *error);
/* Moves bytes both ways, waiting at most `milliseconds`, which is at most a tick. Fails once the
 * daemon has been silent for `patience_ms`, though it was pinged. The ping has the id 0. */
bool connection_await(struct connection *connection, int milliseconds, int patience_ms,
                      struct error *error);
/* Takes the next whole message, or sets `message->json` to NULL. The caller frees the message; its
 * blobs and `line` last until the next wait. */
bool connection_receive(struct connection *connection, struct message *message, struct bytes *line,
                        struct error *error);
