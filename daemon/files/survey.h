/* Makes a manifest of the paths that a client's program has looked at. It asks for a file's content
 * only where its stamp is new. */
#pragma once

#include "daemon/cache/manifest.h"
#include "daemon/cache/stamps.h"
#include "daemon/files/caller.h"

struct survey {
    /* The caller sets these. */
    const struct origin *origin;
    struct stamps *known;
    void (*done)(struct survey *survey, const struct error *error); /* or NULL for `error` */

    struct manifest manifest; /* the result */

    struct ask ask;
    struct deferred deferred;
    uint32_t *unknown; /* the items whose content has to be seen */
    size_t unknown_count, unknown_done;
};

/* `paths` has a NUL after each of `count`, and must last as long as `arena`, which gets the result.
 */
void survey_start(struct survey *survey, struct bytes paths, const struct stamp *stamps,
                  size_t count, struct arena *arena);
/* No callback follows. Safe on a zeroed one. */
void survey_cancel(struct survey *survey);
