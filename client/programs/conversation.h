/* The messages of one `program` request, on a connection of its own. */
#pragma once

#include "client/lib/connection.h"
#include "client/programs/findings.h"

/* Zero has not begun. */
struct conversation {
    struct connection *connection;
    bool daemon_hung;
};

bool conversation_begin(struct conversation *conversation, const struct command *command,
                        struct error *error);
/* The next ask, or the reply. The caller frees it. Fails on a reply that is an error. */
bool conversation_next(struct conversation *conversation, struct message *message,
                       struct error *error);
/* Hangs up. Safe at any time. */
void conversation_end(struct conversation *conversation);

/* These answer the ask to run the program, whose number is `ask`. */
bool conversation_say_running(struct conversation *conversation, uint64_t ask, struct error *error);
bool conversation_say_not_kept(struct conversation *conversation, uint64_t ask, const char *reason,
                               struct error *error);
bool conversation_say_done(struct conversation *conversation, uint64_t ask,
                           const struct findings *findings, const struct run *run,
                           struct error *error);
