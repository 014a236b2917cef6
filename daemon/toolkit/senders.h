/* The clients that have been told to send their NVRTC. Each user has one at a time, so that many
 * ranks make one upload. */
#pragma once

#include "daemon/files/caller.h"

struct senders {
    struct link list;
    struct link *changed; /* the event that is announced when a sender's turn ends */
};

void senders_open(struct senders *senders, struct link *changed);
void senders_close(struct senders *senders);

bool senders_have(const struct senders *senders, uid_t uid);
/* Its turn ends by itself when its connection closes, or when it has taken too long. */
void senders_add(struct senders *senders, struct caller *caller);
void senders_remove(struct senders *senders, uid_t uid);
