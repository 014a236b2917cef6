/* Finds out whether a manifest holds for one client: by stamps, and by content where a stamp is
 * new. */
#pragma once

#include "daemon/files/client.h"

/* Remembers which content went with which stamp, so that a client sends each file once.
 *
 * It is kept per tenant, even under --share-users: a stamp is only that tenant's word. */
struct stamps;

/* The caller frees it with free(). */
struct stamps *stamps_new(void);
void stamps_put(struct stamps *stamps, const struct client *client, const struct stamp *stamp,
                const struct digest *digest);
/* NULL if the content is not known. */
const struct digest *stamps_get(struct stamps *stamps, const struct client *client,
                                const struct stamp *stamp);

enum check_result {
    CHECK_HOLDS,
    CHECK_DIFFERS,
    CHECK_UNANSWERED /* its ask's `failure` says why */
};

struct check {
    /* The caller sets these. */
    const struct origin *origin;
    struct stamps *known;
    const struct manifest *manifest;
    struct bytes folder; /* of this client's source, if the key leaves it out */
    void (*done)(struct check *check, enum check_result result);

    const char *changed;  /* for CHECK_DIFFERS, one of the manifest's paths; or NULL */
    size_t distance;      /* and how many of them differ, or may */
    struct stamp *stamps; /* for CHECK_HOLDS, the client's for each of them */

    struct manifest learned; /* by check_learn() */
    struct ask ask;
    struct deferred deferred;
    enum check_result result;
    uint32_t *unsure; /* the items whose content has to be seen */
    size_t unsure_count, unsure_done;
};

void check_start(struct check *check);
/* Sets `manifest` to one that holds for the client who has given these stamps. It differs if a file
 * changes meanwhile. `paths` must last as long as `arena`, which gets the manifest. */
void check_learn(struct check *check, struct bytes paths, const struct stamp *stamps, size_t count,
                 struct arena *arena);
/* Cancels the check if it is running, and frees what it has. Safe on a zeroed one. */
void check_clear(struct check *check);
/* Adds to `paths`, each with a NUL, what a source in `folder` would try where the one in the
 * manifest tried beside itself. Returns how many. */
size_t check_moved_paths(const struct manifest *manifest, struct bytes folder,
                         struct buffer *paths);
