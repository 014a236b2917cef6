/* The NVRTCs that clients bring.
 *
 * They are not kept on disk, since a client can send one again in about the time that it would take
 * to check a stored copy. What such a library reports can affect only its own results, because the
 * daemon puts its own hash of it into the keys. */
#pragma once

#include "daemon/files/client.h"
#include "daemon/job/frames.h"
#include "daemon/pool/pool.h"

/* The files of an NVRTC, as a client has sent them. */
struct user_files {
    int files[USER_FILE_COUNT]; /* sealed, and in memory */
    size_t size;
    struct digest identity; /* of their bytes, whatever those say of themselves */
    char checksum[CHECKSUM_HEX_SIZE];
};

/* `contents` has USER_FILE_COUNT files. The upload and its descriptors are the arena's. May run off
 * the loop. */
struct user_files *user_files_new(const struct bytes *contents, struct arena *arena,
                                  struct error *error);

#define USER_TOOLKIT_PREFIX "user-"

/* One NVRTC that users have brought, and its fork server. All who sent the same bytes share it. */
struct user_toolkit {
    struct link link;
    unsigned holders;
    uid_t brought_by; /* first. It is charged once no upload is left */
    char name[sizeof USER_TOOLKIT_PREFIX + DIGEST_HEX_SIZE]; /* for a build's `toolkit` */
    struct user_files user_files; /* closed, and of size 0, once the library is refused */
    struct fork_server *server;
    struct uploads *uploads;
};

enum user_toolkit_state {
    USER_TOOLKIT_LOADING,
    USER_TOOLKIT_READY,
    USER_TOOLKIT_REFUSED /* its server's report has the problem */
};

/* One whose fork server has died counts as loading. */
enum user_toolkit_state user_toolkit_state(const struct user_toolkit *toolkit);

/* Who has brought which NVRTC, and how long each stays.
 *
 * An upload says that one tenant's files, known by their stamp, are one user toolkit. Only a tenant
 * who has sent the bytes has an upload of them, and a toolkit leaves with its last upload. */
struct upload {
    struct link link;
    struct tenant tenant;
    struct digest stamp;
    char *path; /* where the client says that the library lies, to show it */
    struct user_toolkit *toolkit;
    enum user_toolkit_state logged; /* the last that the log was told of */
    uint64_t used_at;
};

struct uploads {
    struct pool *pool;
    struct link list; /* the least recently used first */
    struct link toolkits;
    struct link senders;
    struct link *changed; /* the event that is announced when a wait may be over */
    struct timer *expiry;
    uint64_t received, refusals;
};

/* What a client says of its NVRTC. */
struct offer {
    struct digest stamp;
    const char *path;
    uint64_t size;
    struct user_files *user_files; /* NULL if it has not sent the files, or they have been taken */
};

enum offer_state {
    OFFER_SERVED,
    OFFER_WANTED,  /* the daemon does not know that stamp, so the client is to send the files */
    OFFER_WAITING, /* for `changed`; then offer it again */
    OFFER_REFUSED
};

void uploads_open(struct uploads *uploads, struct pool *pool, struct link *changed);
void uploads_close(struct uploads *uploads);

/* Sets `toolkit` if it is served, and `error` if it is refused. Takes the offer's upload. */
enum offer_state uploads_offer(struct uploads *uploads, struct client *client, struct offer *offer,
                               const struct user_toolkit **toolkit, struct error *error);
/* The fork server for a build that names a user toolkit. NULL with no error means: wait for
 * `changed`, and ask again. */
struct fork_server *uploads_server(struct uploads *uploads, const struct tenant *tenant,
                                   const char *name, struct error *error);
/* The toolkits that are held, and what they count as against --user-toolkit-size. */
size_t uploads_count(const struct uploads *uploads);
size_t uploads_bytes(const struct uploads *uploads);
