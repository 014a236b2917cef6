#include "daemon/toolkit/uploads.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/log.h"

static bool store(struct bytes content, int *fd)
{
    *fd = memfd_create("cupj-user-toolkit", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return *fd >= 0 && bytes_write(*fd, content) &&
           fcntl(*fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0;
}

static void upload_close(struct upload *upload)
{
    for (size_t i = 0; i < USER_FILE_COUNT; i++)
        descriptor_close(&upload->files[i]);
}

static void release(void *upload)
{
    upload_close(upload);
}

bool upload_check_size(uint64_t size, struct error *error)
{
    return size <= LIMIT_USER_TOOLKIT_BYTES ||
           error_limit(error, CODE_TOO_LARGE, "NVRTC with its builtins", LIMIT_USER_TOOLKIT_BYTES);
}

struct upload *upload_new(const struct bytes *contents, struct arena *arena, struct error *error)
{
    struct upload *upload = arena_take(arena, sizeof *upload);
    *upload = (struct upload){{-1, -1}, contents[0].size + contents[1].size, {{0}}};
    arena_own(arena, release, upload);
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_text(&hasher, "user toolkit");
    for (size_t i = 0; i < USER_FILE_COUNT; i++) {
        if (!store(contents[i], &upload->files[i])) {
            error_set(error, CODE_BUSY, "the daemon cannot keep a library in memory: %m");
            return NULL;
        }
        hasher_bytes(&hasher, contents[i]);
    }
    upload->identity = hasher_result(&hasher);
    return upload;
}

/* The caller closes what this returns. */
static struct upload upload_move(struct upload *upload)
{
    struct upload moved = *upload;
    for (size_t i = 0; i < USER_FILE_COUNT; i++)
        upload->files[i] = -1;
    return moved;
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
    toolkit->server->report.compiler = toolkit->upload.identity;
    if (user_toolkit_state(toolkit) == USER_TOOLKIT_REFUSED) {
        upload_close(&toolkit->upload);
        toolkit->upload.size = 0;
    }
}

static void on_changed(void *context)
{
    struct user_toolkit *toolkit = context;
    take_report(toolkit);
    toolkit->changed(toolkit->context);
}

static void start_server(struct user_toolkit *toolkit)
{
    toolkit->server = fork_server_start_users(
        toolkit->upload.files, toolkit->pool->config->job_memory, on_changed, toolkit);
    take_report(toolkit);
}

static void let_server_go(struct user_toolkit *toolkit)
{
    toolkit->server->changed = NULL;
    toolkit->server->stale = true;
    pool_end_stale_spares(toolkit->pool);
    fork_server_release(toolkit->server);
}

/* Starts another fork server if the last has died, and says whether it did. */
static bool user_toolkit_revive(struct user_toolkit *toolkit)
{
    if (!toolkit->server->stale)
        return false;
    let_server_go(toolkit);
    start_server(toolkit);
    return true;
}

/* Takes the upload's files, and starts the start-up test. changed(context) is called from the loop
 * when the state may differ. */
static struct user_toolkit *user_toolkit_new(struct upload *upload, struct pool *pool,
                                             loop_callback *changed, void *context)
{
    struct user_toolkit *toolkit = NEW(struct user_toolkit);
    *toolkit = (struct user_toolkit){.holders = 1,
                                     .name = USER_TOOLKIT_PREFIX,
                                     .upload = upload_move(upload),
                                     .pool = pool,
                                     .changed = changed,
                                     .context = context};
    list_init(&toolkit->link);
    digest_hex(strchr(toolkit->name, '\0'), &upload->identity, sizeof upload->identity);
    start_server(toolkit);
    return toolkit;
}

static struct user_toolkit *user_toolkit_hold(struct user_toolkit *toolkit)
{
    toolkit->holders++;
    return toolkit;
}

static void destroy(void *context)
{
    struct user_toolkit *toolkit = context;
    list_remove(&toolkit->link);
    upload_close(&toolkit->upload);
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

/* Whether a build or a worker has its fork server, so that letting it go would free no memory. */
static bool user_toolkit_is_busy(const struct user_toolkit *toolkit)
{
    return !toolkit->holders || toolkit->server->holders > 1;
}

#define TURN_MS (15 * 1000)

struct sender {
    struct link link;
    struct senders *senders;
    uid_t uid;
    struct timer *deadline;
    struct deferred on_gone;
};

static void end_turn(void *context)
{
    struct sender *sender = context;
    defer_announce(sender->senders->changed);
    defer_cancel(&sender->on_gone);
    timer_free(sender->deadline);
    list_remove(&sender->link);
    free(sender);
}

static void on_gone(struct deferred *deferred)
{
    end_turn(OWNER(deferred, struct sender, on_gone));
}

static void senders_open(struct senders *senders, struct link *changed)
{
    list_init(&senders->list);
    senders->changed = changed;
}

static void senders_close(struct senders *senders)
{
    LIST_EACH (sender, struct sender, link, &senders->list)
        end_turn(sender);
}

static bool senders_have(const struct senders *senders, uid_t uid)
{
    LIST_EACH (sender, struct sender, link, &senders->list)
        if (sender->uid == uid)
            return true;
    return false;
}

/* Its turn ends by itself when its connection closes, or when it has taken too long. */
static void senders_add(struct senders *senders, struct caller *caller)
{
    struct sender *sender = NEW(struct sender);
    *sender = (struct sender){
        .senders = senders, .uid = caller->tenant.uid, .deadline = timer_new(end_turn, sender)};
    list_append(&senders->list, &sender->link);
    timer_start(sender->deadline, TURN_MS);
    defer_until(&caller->gone, &sender->on_gone, on_gone);
}

static void senders_remove(struct senders *senders, uid_t uid)
{
    LIST_EACH (sender, struct sender, link, &senders->list)
        if (sender->uid == uid)
            end_turn(sender);
}

enum {
    REFUSAL_MS = 10 * 60 * 1000, /* for which a refusal stands, since its cause may pass */
    IN_USE_MS = 60 * 1000,       /* after its last use, in which no other pushes a toolkit out */
    MOST_DEPOSITS = 1024,        /* of a user, whose containers each have their own */
    LEAST_BYTES = 32 * MIB       /* that a toolkit counts as, since it has processes too */
};

static bool is_in(const struct deposit *deposit, enum user_toolkit_state state)
{
    return user_toolkit_state(deposit->toolkit) == state;
}

static void drop(struct deposits *deposits, struct deposit *deposit)
{
    list_remove(&deposit->link);
    user_toolkit_release(deposit->toolkit);
    free(deposit->path);
    free(deposit);
    defer_announce(deposits->changed);
}

static uint64_t expiry_of(const struct deposits *deposits, const struct deposit *deposit)
{
    if (deposit->logged == USER_TOOLKIT_LOADING) /* its fork server has a deadline */
        return UINT64_MAX;
    return deposit->used_at + (is_in(deposit, USER_TOOLKIT_REFUSED)
                                   ? REFUSAL_MS
                                   : deposits->pool->config->user_toolkit_idle_ms);
}

static void on_expiry(void *context)
{
    struct deposits *deposits = context;
    uint64_t now = loop_now(), next = UINT64_MAX;
    LIST_EACH (deposit, struct deposit, link, &deposits->list) {
        uint64_t expiry = expiry_of(deposits, deposit);
        if (expiry <= now)
            drop(deposits, deposit);
        else if (expiry < next)
            next = expiry;
    }
    if (next != UINT64_MAX)
        timer_start(deposits->expiry, next - now);
}

static void log_verdict(struct deposits *deposits, struct deposit *deposit)
{
    const struct report *report = &deposit->toolkit->server->report;
    deposit->logged = user_toolkit_state(deposit->toolkit);
    deposit->used_at = loop_now();
    if (is_in(deposit, USER_TOOLKIT_READY)) {
        log_line("uid=%u brought NVRTC %s from %s", deposit->tenant.uid, report->release,
                 deposit->path);
    } else {
        deposits->refusals++;
        log_warning("uid=%u is refused its NVRTC from %s: %s", deposit->tenant.uid, deposit->path,
                    report->problem);
    }
}

static void review(void *context)
{
    struct deposits *deposits = context;
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (!is_in(deposit, deposit->logged) && !is_in(deposit, USER_TOOLKIT_LOADING))
            log_verdict(deposits, deposit);
    timer_start(deposits->expiry, 0);
    defer_announce(deposits->changed);
}

void deposits_open(struct deposits *deposits, struct pool *pool, struct link *changed)
{
    *deposits = (struct deposits){.pool = pool, .changed = changed};
    deposits->expiry = timer_new(on_expiry, deposits);
    list_init(&deposits->list);
    list_init(&deposits->toolkits);
    senders_open(&deposits->senders, changed);
}

void deposits_close(struct deposits *deposits)
{
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        drop(deposits, deposit);
    senders_close(&deposits->senders);
    timer_free(deposits->expiry);
}

static size_t charge_for(size_t size)
{
    return size && size < LEAST_BYTES ? LEAST_BYTES : size;
}

size_t deposits_count(const struct deposits *deposits)
{
    size_t count = 0;
    LIST_EACH (toolkit, struct user_toolkit, link, &deposits->toolkits)
        count += toolkit->upload.size > 0;
    return count;
}

size_t deposits_bytes(const struct deposits *deposits)
{
    size_t bytes = 0;
    LIST_EACH (toolkit, struct user_toolkit, link, &deposits->toolkits)
        bytes += charge_for(toolkit->upload.size);
    return bytes;
}

static bool is_in_use(const struct deposits *deposits, const struct user_toolkit *toolkit)
{
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (deposit->toolkit == toolkit && loop_now() - deposit->used_at < IN_USE_MS)
            return true;
    return user_toolkit_is_busy(toolkit);
}

static bool is_users(const struct deposits *deposits, const struct user_toolkit *toolkit, uid_t uid)
{
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (deposit->toolkit == toolkit && deposit->tenant.uid == uid)
            return true;
    return !toolkit->holders && toolkit->brought_by == uid;
}

/* With more than one, a user gets half of the room at most. */
static bool has_room(const struct deposits *deposits, uid_t uid, size_t size, struct error *error)
{
    size_t limit = deposits->pool->config->user_toolkit_size, all = 0, own = 0;
    LIST_EACH (toolkit, struct user_toolkit, link, &deposits->toolkits) {
        size_t bytes = is_in_use(deposits, toolkit) ? charge_for(toolkit->upload.size) : 0;
        all += bytes;
        own += is_users(deposits, toolkit, uid) ? bytes : 0;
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

static void make_room(struct deposits *deposits, size_t size)
{
    size_t limit = deposits->pool->config->user_toolkit_size;
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (deposits_bytes(deposits) + charge_for(size) > limit && deposit->toolkit->upload.size &&
            !is_in_use(deposits, deposit->toolkit))
            drop(deposits, deposit);
}

/* Spares a client the sending of what would be refused. One of a known size may need no room. */
static bool may_fit(const struct deposits *deposits, uid_t uid, size_t size, struct error *error)
{
    LIST_EACH (toolkit, struct user_toolkit, link, &deposits->toolkits)
        if (toolkit->upload.size == size)
            return true;
    return has_room(deposits, uid, size, error);
}

/* Start-up tests take no slot, so a user has one at a time. */
static bool is_being_tested(const struct deposits *deposits, uid_t uid)
{
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (deposit->tenant.uid == uid && deposit->logged == USER_TOOLKIT_LOADING)
            return true;
    return false;
}

/* Held for the caller; or NULL. Bytes that were refused are tested anew, as the cause may be gone.
 */
static struct user_toolkit *toolkit_for(struct deposits *deposits, uid_t uid, struct upload *upload,
                                        struct error *error)
{
    LIST_EACH (toolkit, struct user_toolkit, link, &deposits->toolkits)
        if (toolkit->holders && user_toolkit_state(toolkit) != USER_TOOLKIT_REFUSED &&
            digest_equal(&toolkit->upload.identity, &upload->identity))
            return user_toolkit_hold(toolkit);
    if (is_being_tested(deposits, uid)) {
        error_set(error, CODE_BUSY, "another NVRTC of this user's is being tested");
        error_hint(error, "offer it without its files, and send those when the reply says so");
        return NULL;
    }
    if (!has_room(deposits, uid, upload->size, error))
        return NULL;
    make_room(deposits, upload->size);
    struct user_toolkit *toolkit = user_toolkit_new(upload, deposits->pool, review, deposits);
    toolkit->brought_by = uid;
    list_append(&deposits->toolkits, &toolkit->link);
    return toolkit;
}

static struct deposit *find(const struct deposits *deposits, const struct tenant *tenant,
                            const struct digest *stamp)
{
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (tenant_equal(&deposit->tenant, tenant) && digest_equal(&deposit->stamp, stamp))
            return deposit;
    return NULL;
}

/* The user's least recently used, if that user has too many toolkits or deposits to add one of
 * `added`; or NULL. */
static struct deposit *find_surplus(const struct deposits *deposits, uid_t uid,
                                    const struct user_toolkit *added)
{
    struct deposit *oldest = NULL;
    size_t count = 0, other_toolkits = 0;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): one that was dropped has left the list
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (deposit->tenant.uid == uid && !count++)
            oldest = deposit;
    LIST_EACH (toolkit, struct user_toolkit, link, &deposits->toolkits)
        other_toolkits += toolkit != added && toolkit->holders && is_users(deposits, toolkit, uid);
    return count >= MOST_DEPOSITS || other_toolkits >= LIMIT_USER_TOOLKITS ? oldest : NULL;
}

/* It replaces one with the same stamp. */
static void add(struct deposits *deposits, const struct tenant *tenant, const struct offer *offer,
                struct user_toolkit *toolkit)
{
    struct deposit *old = find(deposits, tenant, &offer->stamp);
    while (old || (old = find_surplus(deposits, tenant->uid, toolkit))) {
        drop(deposits, old);
        old = NULL;
    }

    struct deposit *deposit = NEW(struct deposit);
    *deposit = (struct deposit){.tenant = *tenant,
                                .stamp = offer->stamp,
                                .path = memory_text(bytes_of(offer->path)),
                                .toolkit = toolkit,
                                .logged = USER_TOOLKIT_LOADING,
                                .used_at = loop_now()};
    list_append(&deposits->list, &deposit->link);
}

/* No upload is kept waiting, since its files would count against no limit. */
static bool receive(struct deposits *deposits, const struct tenant *tenant, struct offer *offer,
                    struct error *error)
{
    deposits->uploads++;
    struct user_toolkit *toolkit = toolkit_for(deposits, tenant->uid, offer->upload, error);
    if (toolkit)
        add(deposits, tenant, offer, toolkit);
    upload_close(offer->upload);
    offer->upload = NULL;
    senders_remove(&deposits->senders, tenant->uid);
    review(deposits);
    return toolkit != NULL;
}

static enum offer_state use(struct deposits *deposits, struct deposit *deposit, struct error *error)
{
    if (user_toolkit_revive(deposit->toolkit))
        review(deposits);
    if (is_in(deposit, USER_TOOLKIT_REFUSED)) {
        error_set(error, CODE_DENIED, "it failed its start-up test: %s",
                  deposit->toolkit->server->report.problem);
        return OFFER_REFUSED;
    }
    deposit->used_at = loop_now();
    list_move_to_end(&deposits->list, &deposit->link);
    return is_in(deposit, USER_TOOLKIT_READY) ? OFFER_SERVED : OFFER_WAITING;
}

enum offer_state deposits_offer(struct deposits *deposits, struct caller *caller,
                                struct offer *offer, const struct user_toolkit **toolkit,
                                struct error *error)
{
    if (offer->upload && !receive(deposits, &caller->tenant, offer, error))
        return OFFER_REFUSED;
    struct deposit *deposit = find(deposits, &caller->tenant, &offer->stamp);
    if (deposit) {
        *toolkit = deposit->toolkit;
        return use(deposits, deposit, error);
    }
    if (senders_have(&deposits->senders, caller->tenant.uid) ||
        is_being_tested(deposits, caller->tenant.uid))
        return OFFER_WAITING;
    if (!may_fit(deposits, caller->tenant.uid, offer->size, error))
        return OFFER_REFUSED;
    senders_add(&deposits->senders, caller);
    return OFFER_WANTED;
}

struct fork_server *deposits_server(struct deposits *deposits, const struct tenant *tenant,
                                    const char *name, struct error *error)
{
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (tenant_equal(&deposit->tenant, tenant) && strcmp(deposit->toolkit->name, name) == 0)
            return use(deposits, deposit, error) == OFFER_SERVED ? deposit->toolkit->server : NULL;
    error_set(error, CODE_UNAVAILABLE, "the daemon no longer has this user's NVRTC, %s", name);
    error_hint(error, "bring it again: one leaves when it is unused, and at a restart");
    return NULL;
}
