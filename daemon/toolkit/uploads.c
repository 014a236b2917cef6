#include "daemon/toolkit/uploads.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/log.h"

static void review(struct uploads *uploads);

static bool store(struct bytes content, int *fd)
{
    *fd = memfd_create("cupj-user-toolkit", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return *fd >= 0 && bytes_write(*fd, content) &&
           fcntl(*fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0;
}

static void user_files_close(void *context)
{
    struct user_files *user_files = context;
    for (size_t i = 0; i < USER_FILE_COUNT; i++)
        descriptor_close(&user_files->files[i]);
}

struct user_files *user_files_new(const struct bytes *contents, struct arena *arena,
                                  struct error *error)
{
    struct user_files *user_files = arena_take(arena, sizeof *user_files);
    *user_files =
        (struct user_files){.files = {-1, -1}, .size = contents[0].size + contents[1].size};
    arena_own(arena, user_files_close, user_files);
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_text(&hasher, "user toolkit");
    for (size_t i = 0; i < USER_FILE_COUNT; i++) {
        if (!store(contents[i], &user_files->files[i])) {
            error_set(error, CODE_BUSY, "the daemon cannot keep a library in memory: %m");
            return NULL;
        }
        hasher_bytes(&hasher, contents[i]);
    }
    user_files->identity = hasher_result(&hasher);
    checksum_name_nvrtc(checksum_of(contents[0]), checksum_of(contents[1]), user_files->checksum);
    return user_files;
}

enum user_toolkit_state user_toolkit_state(const struct user_toolkit *toolkit)
{
    const struct fork_server *server = toolkit->server;
    if (server->state == FORK_SERVER_LOADING || server->stale)
        return USER_TOOLKIT_LOADING;
    return server->state == FORK_SERVER_READY ? USER_TOOLKIT_READY : USER_TOOLKIT_REFUSED;
}

static void take_report(struct user_toolkit *toolkit)
{
    /* Keys get the daemon's own hash of the bytes, whatever the library says of itself. */
    toolkit->server->report.compiler = toolkit->user_files.identity;
    memcpy(toolkit->server->report.checksum, toolkit->user_files.checksum, CHECKSUM_HEX_SIZE);
    if (user_toolkit_state(toolkit) == USER_TOOLKIT_REFUSED) {
        user_files_close(&toolkit->user_files);
        toolkit->user_files.size = 0;
    }
}

static void on_changed(void *context)
{
    struct user_toolkit *toolkit = context;
    take_report(toolkit);
    review(toolkit->uploads);
}

static void start_server(struct user_toolkit *toolkit)
{
    toolkit->server = fork_server_start_users(
        toolkit->user_files.files, toolkit->uploads->pool->config->job_memory, on_changed, toolkit);
    take_report(toolkit);
}

static void let_server_go(struct user_toolkit *toolkit)
{
    toolkit->server->changed = NULL;
    toolkit->server->stale = true;
    pool_end_stale_spares(toolkit->uploads->pool);
    fork_server_release(toolkit->server);
}

/* Takes the files, and starts the start-up test. */
static struct user_toolkit *user_toolkit_new(struct uploads *uploads, uid_t uid,
                                             struct user_files *user_files)
{
    struct user_toolkit *toolkit = NEW(struct user_toolkit);
    *toolkit = (struct user_toolkit){.holders = 1,
                                     .brought_by = uid,
                                     .name = USER_TOOLKIT_PREFIX,
                                     .user_files = *user_files,
                                     .uploads = uploads};
    for (size_t i = 0; i < USER_FILE_COUNT; i++)
        user_files->files[i] = -1;
    digest_hex(strchr(toolkit->name, '\0'), &user_files->identity, sizeof user_files->identity);
    start_server(toolkit);
    list_append(&uploads->toolkits, &toolkit->link);
    return toolkit;
}

static void destroy(void *context)
{
    struct user_toolkit *toolkit = context;
    list_remove(&toolkit->link);
    user_files_close(&toolkit->user_files);
    free(toolkit);
}

/* Builds that are under way keep the fork server, and so the files. The toolkit stays in its list,
 * with no holders, until they have ended. */
static void user_toolkit_release(struct user_toolkit *toolkit)
{
    if (--toolkit->holders)
        return;
    toolkit->server->freed = destroy;
    let_server_go(toolkit);
}

#define TURN_MS (15 * 1000)

/* A client that has been told to send its NVRTC. Each user has one at a time, so that many ranks
 * make one upload. */
struct sender {
    struct link link;
    struct uploads *uploads;
    uid_t uid;
    struct timer *deadline;
    struct deferred on_gone;
};

static void end_turn(void *context)
{
    struct sender *sender = context;
    defer_announce(sender->uploads->changed);
    defer_cancel(&sender->on_gone);
    timer_free(sender->deadline);
    list_remove(&sender->link);
    free(sender);
}

static void on_gone(struct deferred *deferred)
{
    end_turn(OWNER(deferred, struct sender, on_gone));
}

static struct sender *sender_of(const struct uploads *uploads, uid_t uid)
{
    LIST_EACH (sender, struct sender, link, &uploads->senders)
        if (sender->uid == uid)
            return sender;
    return NULL;
}

/* Its turn ends by itself when its connection closes, or when it has taken too long. */
static void begin_turn(struct uploads *uploads, struct client *client)
{
    struct sender *sender = NEW(struct sender);
    *sender = (struct sender){
        .uploads = uploads, .uid = client->tenant.uid, .deadline = timer_new(end_turn, sender)};
    list_append(&uploads->senders, &sender->link);
    timer_start(sender->deadline, TURN_MS);
    defer_until(&client->gone, &sender->on_gone, on_gone);
}

enum {
    REFUSAL_MS = 10 * 60 * 1000, /* for which a refusal stands, since its cause may pass */
    IN_USE_MS = 60 * 1000,       /* after its last use, in which no other pushes a toolkit out */
    MOST_UPLOADS = 1024,         /* of a user, whose containers each have their own */
    LEAST_BYTES = 32 * MIB       /* that a toolkit counts as, since it has processes too */
};

static bool is_in(const struct upload *upload, enum user_toolkit_state state)
{
    return user_toolkit_state(upload->toolkit) == state;
}

static void drop(struct uploads *uploads, struct upload *upload)
{
    list_remove(&upload->link);
    user_toolkit_release(upload->toolkit);
    free(upload->path);
    free(upload);
    defer_announce(uploads->changed);
}

static uint64_t expiry_of(const struct uploads *uploads, const struct upload *upload)
{
    if (upload->logged == USER_TOOLKIT_LOADING) /* its fork server has a deadline */
        return UINT64_MAX;
    return upload->used_at + (is_in(upload, USER_TOOLKIT_REFUSED)
                                  ? REFUSAL_MS
                                  : uploads->pool->config->user_toolkit_idle_ms);
}

static void on_expiry(void *context)
{
    struct uploads *uploads = context;
    uint64_t now = loop_now(), next = UINT64_MAX;
    LIST_EACH (upload, struct upload, link, &uploads->list) {
        uint64_t expiry = expiry_of(uploads, upload);
        if (expiry <= now)
            drop(uploads, upload);
        else if (expiry < next)
            next = expiry;
    }
    if (next != UINT64_MAX)
        timer_start(uploads->expiry, next - now);
}

static void log_state(struct uploads *uploads, struct upload *upload)
{
    const struct report *report = &upload->toolkit->server->report;
    upload->logged = user_toolkit_state(upload->toolkit);
    upload->used_at = loop_now();
    if (is_in(upload, USER_TOOLKIT_READY)) {
        log_line("uid=%u brought NVRTC %s from %s", upload->tenant.uid, report->release,
                 upload->path);
    } else {
        uploads->refusals++;
        log_warning("uid=%u is refused its NVRTC from %s: %s", upload->tenant.uid, upload->path,
                    report->problem);
    }
}

static void review(struct uploads *uploads)
{
    LIST_EACH (upload, struct upload, link, &uploads->list)
        if (!is_in(upload, upload->logged) && !is_in(upload, USER_TOOLKIT_LOADING))
            log_state(uploads, upload);
    timer_start(uploads->expiry, 0);
    defer_announce(uploads->changed);
}

void uploads_open(struct uploads *uploads, struct pool *pool, struct link *changed)
{
    *uploads = (struct uploads){.pool = pool, .changed = changed};
    uploads->expiry = timer_new(on_expiry, uploads);
    list_init(&uploads->list);
    list_init(&uploads->toolkits);
    list_init(&uploads->senders);
}

void uploads_close(struct uploads *uploads)
{
    LIST_EACH (upload, struct upload, link, &uploads->list)
        drop(uploads, upload);
    LIST_EACH (sender, struct sender, link, &uploads->senders)
        end_turn(sender);
    timer_free(uploads->expiry);
}

static size_t charge_for(size_t size)
{
    return size && size < LEAST_BYTES ? LEAST_BYTES : size;
}

size_t uploads_count(const struct uploads *uploads)
{
    size_t count = 0;
    LIST_EACH (toolkit, struct user_toolkit, link, &uploads->toolkits)
        count += toolkit->user_files.size > 0;
    return count;
}

size_t uploads_bytes(const struct uploads *uploads)
{
    size_t bytes = 0;
    LIST_EACH (toolkit, struct user_toolkit, link, &uploads->toolkits)
        bytes += charge_for(toolkit->user_files.size);
    return bytes;
}

static bool is_in_use(const struct uploads *uploads, const struct user_toolkit *toolkit)
{
    LIST_EACH (upload, struct upload, link, &uploads->list)
        if (upload->toolkit == toolkit && loop_now() - upload->used_at < IN_USE_MS)
            return true;
    /* While a build or a worker has its fork server, letting it go would free no memory. */
    return !toolkit->holders || toolkit->server->holders > 1;
}

static bool is_users(const struct uploads *uploads, const struct user_toolkit *toolkit, uid_t uid)
{
    LIST_EACH (upload, struct upload, link, &uploads->list)
        if (upload->toolkit == toolkit && upload->tenant.uid == uid)
            return true;
    return !toolkit->holders && toolkit->brought_by == uid;
}

/* With more than one, a user gets half of the room at most. */
static bool has_room(const struct uploads *uploads, uid_t uid, size_t size, struct error *error)
{
    size_t limit = uploads->pool->config->user_toolkit_size, all = 0, own = 0;
    LIST_EACH (toolkit, struct user_toolkit, link, &uploads->toolkits) {
        size_t bytes = is_in_use(uploads, toolkit) ? charge_for(toolkit->user_files.size) : 0;
        all += bytes;
        own += is_users(uploads, toolkit, uid) ? bytes : 0;
    }
    if (all + charge_for(size) > limit)
        error_set(error, CODE_BUSY, "the users' NVRTCs: over the limit user_toolkit_size (%zu)",
                  limit);
    else if (own && own + charge_for(size) > limit / 2)
        error_set(error, CODE_BUSY,
                  "this user's NVRTCs: over half of the limit user_toolkit_size (%zu)", limit);
    else
        return true;
    return error_hint(error, "raise cupjd's --user-toolkit-size");
}

static void make_room(struct uploads *uploads, size_t size)
{
    size_t limit = uploads->pool->config->user_toolkit_size;
    LIST_EACH (upload, struct upload, link, &uploads->list)
        if (uploads_bytes(uploads) + charge_for(size) > limit && upload->toolkit->user_files.size &&
            !is_in_use(uploads, upload->toolkit))
            drop(uploads, upload);
}

/* Spares a client the sending of what would be refused. One of a known size may need no room. */
static bool may_fit(const struct uploads *uploads, uid_t uid, size_t size, struct error *error)
{
    LIST_EACH (toolkit, struct user_toolkit, link, &uploads->toolkits)
        if (toolkit->user_files.size == size)
            return true;
    return has_room(uploads, uid, size, error);
}

/* Start-up tests take no slot, so a user has one at a time. */
static bool is_being_tested(const struct uploads *uploads, uid_t uid)
{
    LIST_EACH (upload, struct upload, link, &uploads->list)
        if (upload->tenant.uid == uid && upload->logged == USER_TOOLKIT_LOADING)
            return true;
    return false;
}

/* Held for the caller; or NULL. Bytes that were refused are tested anew, as the cause may be gone.
 */
static struct user_toolkit *toolkit_for(struct uploads *uploads, uid_t uid,
                                        struct user_files *user_files, struct error *error)
{
    LIST_EACH (toolkit, struct user_toolkit, link, &uploads->toolkits) {
        if (toolkit->holders && user_toolkit_state(toolkit) != USER_TOOLKIT_REFUSED &&
            digest_equal(&toolkit->user_files.identity, &user_files->identity)) {
            toolkit->holders++;
            return toolkit;
        }
    }
    if (is_being_tested(uploads, uid)) {
        error_set(error, CODE_BUSY, "another NVRTC of this user's is being tested");
        error_hint(error, "offer it without its files, and send those when the reply says so");
        return NULL;
    }
    if (!has_room(uploads, uid, user_files->size, error))
        return NULL;
    make_room(uploads, user_files->size);
    return user_toolkit_new(uploads, uid, user_files);
}

static struct upload *find(const struct uploads *uploads, const struct tenant *tenant,
                           const struct digest *stamp)
{
    LIST_EACH (upload, struct upload, link, &uploads->list)
        if (tenant_equal(&upload->tenant, tenant) && digest_equal(&upload->stamp, stamp))
            return upload;
    return NULL;
}

/* The user's least recently used, if that user has too many toolkits or uploads to add one of
 * `added`; or NULL. */
static struct upload *find_surplus(const struct uploads *uploads, uid_t uid,
                                   const struct user_toolkit *added)
{
    struct upload *oldest = NULL;
    size_t count = 0, other_toolkits = 0;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): one that was dropped has left the list
    LIST_EACH (upload, struct upload, link, &uploads->list)
        if (upload->tenant.uid == uid && !count++)
            oldest = upload;
    LIST_EACH (toolkit, struct user_toolkit, link, &uploads->toolkits)
        other_toolkits += toolkit != added && toolkit->holders && is_users(uploads, toolkit, uid);
    return count >= MOST_UPLOADS || other_toolkits >= LIMIT_USER_TOOLKITS ? oldest : NULL;
}

/* It replaces one with the same stamp. */
static void add(struct uploads *uploads, const struct tenant *tenant, const struct offer *offer,
                struct user_toolkit *toolkit)
{
    struct upload *old = find(uploads, tenant, &offer->stamp);
    while (old || (old = find_surplus(uploads, tenant->uid, toolkit))) {
        drop(uploads, old);
        old = NULL;
    }

    struct upload *upload = NEW(struct upload);
    *upload = (struct upload){.tenant = *tenant,
                              .stamp = offer->stamp,
                              .path = memory_text(bytes_of(offer->path)),
                              .toolkit = toolkit,
                              .logged = USER_TOOLKIT_LOADING,
                              .used_at = loop_now()};
    list_append(&uploads->list, &upload->link);
}

/* No upload is kept waiting, since its files would count against no limit. */
static bool receive(struct uploads *uploads, const struct tenant *tenant, struct offer *offer,
                    struct error *error)
{
    uploads->received++;
    struct user_toolkit *toolkit = toolkit_for(uploads, tenant->uid, offer->user_files, error);
    if (toolkit)
        add(uploads, tenant, offer, toolkit);
    user_files_close(offer->user_files);
    offer->user_files = NULL;
    struct sender *sender = sender_of(uploads, tenant->uid);
    if (sender)
        end_turn(sender);
    review(uploads);
    return toolkit != NULL;
}

static enum offer_state use(struct uploads *uploads, struct upload *upload, struct error *error)
{
    if (upload->toolkit->server->stale) { /* it has died */
        let_server_go(upload->toolkit);
        start_server(upload->toolkit);
        review(uploads);
    }
    if (is_in(upload, USER_TOOLKIT_REFUSED)) {
        error_set(error, CODE_DENIED, "it failed its start-up test: %s",
                  upload->toolkit->server->report.problem);
        return OFFER_REFUSED;
    }
    upload->used_at = loop_now();
    list_move_to_end(&uploads->list, &upload->link);
    return is_in(upload, USER_TOOLKIT_READY) ? OFFER_SERVED : OFFER_WAITING;
}

enum offer_state uploads_offer(struct uploads *uploads, struct client *client, struct offer *offer,
                               const struct user_toolkit **toolkit, struct error *error)
{
    if (offer->user_files && !receive(uploads, &client->tenant, offer, error))
        return OFFER_REFUSED;
    struct upload *upload = find(uploads, &client->tenant, &offer->stamp);
    if (upload) {
        *toolkit = upload->toolkit;
        return use(uploads, upload, error);
    }
    if (sender_of(uploads, client->tenant.uid) || is_being_tested(uploads, client->tenant.uid))
        return OFFER_WAITING;
    if (!may_fit(uploads, client->tenant.uid, offer->size, error))
        return OFFER_REFUSED;
    begin_turn(uploads, client);
    return OFFER_WANTED;
}

struct fork_server *uploads_server(struct uploads *uploads, const struct tenant *tenant,
                                   const char *name, struct error *error)
{
    LIST_EACH (upload, struct upload, link, &uploads->list)
        if (tenant_equal(&upload->tenant, tenant) && strcmp(upload->toolkit->name, name) == 0)
            return use(uploads, upload, error) == OFFER_SERVED ? upload->toolkit->server : NULL;
    error_set(error, CODE_UNAVAILABLE, "the daemon no longer has this user's NVRTC, %s", name);
    error_hint(error, "bring it again: one leaves when it is unused, and at a restart");
    return NULL;
}
