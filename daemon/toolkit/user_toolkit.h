/* One NVRTC that users have brought, and its fork server. All who sent the same bytes share it. */
#pragma once

#include "daemon/pool/pool.h"
#include "daemon/toolkit/upload.h"

#define USER_TOOLKIT_PREFIX "user-"

struct user_toolkit {
    struct link link;
    unsigned holders;
    uid_t brought_by; /* first. It is charged once no deposit is left */
    char name[sizeof USER_TOOLKIT_PREFIX + DIGEST_HEX_SIZE]; /* for a build's `toolkit` */
    struct upload upload; /* closed, and of size 0, once the library is refused */
    struct fork_server *server;
    struct pool *pool;
    loop_callback *changed;
    void *context;
};

enum user_toolkit_state {
    USER_TOOLKIT_LOADING,
    USER_TOOLKIT_READY,
    USER_TOOLKIT_REFUSED /* its server's report has the problem */
};

/* Takes the upload's files, and starts the start-up test. changed(context) is called from the loop
 * when the state may differ. */
struct user_toolkit *user_toolkit_new(struct upload *upload, struct pool *pool,
                                      loop_callback *changed, void *context);
struct user_toolkit *user_toolkit_hold(struct user_toolkit *toolkit);
/* Builds that are under way keep the fork server, and so the files. The toolkit stays in its list,
 * with no holders, until they have ended. */
void user_toolkit_release(struct user_toolkit *toolkit);

/* Whether a build or a worker has its fork server, so that letting it go would free no memory. */
bool user_toolkit_is_busy(const struct user_toolkit *toolkit);
/* One whose fork server has died counts as loading. */
enum user_toolkit_state user_toolkit_state(const struct user_toolkit *toolkit);
/* Starts another fork server if the last has died, and says whether it did. */
bool user_toolkit_revive(struct user_toolkit *toolkit);
