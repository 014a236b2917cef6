#include "daemon/toolkit/deposits.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"

enum {
    SEND_MS = 15 * 1000,         /* for the client that was told to send; then another is */
    REFUSAL_MS = 10 * 60 * 1000, /* for which a refusal stands, since its cause may pass */
    IN_USE_MS = 60 * 1000,       /* after its last use, in which no other pushes a toolkit out */
    LEAST_BYTES = 32 * MIB       /* that a toolkit counts as, since it has processes too */
};

static bool is_in(const struct deposit *deposit, enum user_toolkit_state state)
{
    return deposit->toolkit && user_toolkit_state(deposit->toolkit) == state;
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
    if (!deposit->toolkit)
        return deposit->used_at + SEND_MS;
    if (!deposit->settled) /* its fork server has a deadline */
        return UINT64_MAX;
    return deposit->used_at + (is_in(deposit, USER_TOOLKIT_REFUSED)
                                   ? REFUSAL_MS
                                   : deposits->pool->config->user_toolkit_idle_ms);
}

static void watch_expiry(struct deposits *deposits)
{
    uint64_t next = UINT64_MAX;
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (expiry_of(deposits, deposit) < next)
            next = expiry_of(deposits, deposit);
    if (next != UINT64_MAX)
        timer_start(deposits->expiry, next > loop_now() ? next - loop_now() : 0);
}

static void on_expiry(void *context)
{
    struct deposits *deposits = context;
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (expiry_of(deposits, deposit) <= loop_now())
            drop(deposits, deposit);
    watch_expiry(deposits);
}

static void settle(struct deposits *deposits, struct deposit *deposit)
{
    const struct report *report = &deposit->toolkit->server->report;
    deposit->settled = true;
    deposit->used_at = loop_now();
    if (is_in(deposit, USER_TOOLKIT_READY)) {
        log_line("uid=%u brought NVRTC %s from %s", deposit->uid, report->release, deposit->path);
    } else {
        deposits->refusals++;
        log_warning("uid=%u is refused its NVRTC from %s: %s", deposit->uid, deposit->path,
                    report->problem);
    }
}

static void on_changed(void *context)
{
    struct deposits *deposits = context;
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (deposit->toolkit && !deposit->settled && !is_in(deposit, USER_TOOLKIT_LOADING))
            settle(deposits, deposit);
    watch_expiry(deposits);
    defer_announce(deposits->changed);
}

void deposits_open(struct deposits *deposits, struct pool *pool, struct link *changed)
{
    *deposits = (struct deposits){.pool = pool, .changed = changed};
    deposits->expiry = timer_new(on_expiry, deposits);
    list_init(&deposits->list);
    list_init(&deposits->toolkits);
}

void deposits_close(struct deposits *deposits)
{
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        drop(deposits, deposit);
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
    return false;
}

static bool make_room(struct deposits *deposits, size_t size, struct error *error)
{
    size_t bytes = charge_for(size), limit = deposits->pool->config->user_toolkit_size;
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (bytes <= limit && deposits_bytes(deposits) + bytes > limit && deposit->toolkit &&
            deposit->toolkit->upload.size && !is_in_use(deposits, deposit->toolkit))
            drop(deposits, deposit);
    if (deposits_bytes(deposits) + bytes <= limit)
        return true;
    error_set(error, CODE_BUSY, "the users' NVRTCs: over the limit user_toolkit_size (%zu)", limit);
    return error_hint(error, "raise cupjd's --user-toolkit-size");
}

/* Spares a client the sending of what would be refused. One of a known size may need no room. */
static bool may_fit(struct deposits *deposits, size_t size, struct error *error)
{
    LIST_EACH (toolkit, struct user_toolkit, link, &deposits->toolkits)
        if (toolkit->upload.size == size)
            return true;
    return make_room(deposits, size, error);
}

/* Held for the caller; or NULL. */
static struct user_toolkit *take(struct deposits *deposits, struct upload *upload,
                                 struct error *error)
{
    LIST_EACH (toolkit, struct user_toolkit, link, &deposits->toolkits) {
        if (digest_equal(&toolkit->upload.identity, &upload->identity)) {
            user_toolkit_revive(toolkit);
            return user_toolkit_hold(toolkit);
        }
    }
    if (!make_room(deposits, upload->size, error))
        return NULL;
    struct user_toolkit *toolkit = user_toolkit_new(upload, deposits->pool, on_changed, deposits);
    list_append(&deposits->toolkits, &toolkit->link);
    return toolkit;
}

static struct deposit *find(const struct deposits *deposits, uid_t uid, const struct digest *stamp)
{
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (deposit->uid == uid && digest_equal(&deposit->stamp, stamp))
            return deposit;
    return NULL;
}

/* It replaces one with the same stamp, or else the user's oldest if that has too many. */
static struct deposit *add(struct deposits *deposits, uid_t uid, const struct offer *offer,
                           struct user_toolkit *toolkit)
{
    struct deposit *same = find(deposits, uid, &offer->stamp), *oldest = NULL;
    size_t count = 0;
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (deposit->uid == uid && !count++)
            oldest = deposit;
    if (same || count >= LIMIT_USER_TOOLKITS)
        drop(deposits, same ? same : oldest);

    struct deposit *deposit = NEW(struct deposit);
    *deposit = (struct deposit){.uid = uid,
                                .stamp = offer->stamp,
                                .path = memory_text(bytes_of(offer->path)),
                                .toolkit = toolkit,
                                .used_at = loop_now()};
    list_append(&deposits->list, &deposit->link);
    on_changed(deposits);
    return deposit;
}

/* Start-up tests take no slot, so a user has one at a time. */
static bool is_being_tested(const struct deposits *deposits, uid_t uid)
{
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (deposit->uid == uid && deposit->toolkit && !deposit->settled)
            return true;
    return false;
}

static enum reception use(struct deposits *deposits, struct deposit *deposit, struct error *error)
{
    user_toolkit_revive(deposit->toolkit);
    if (is_in(deposit, USER_TOOLKIT_REFUSED)) {
        error_set(error, CODE_DENIED, "it failed its start-up test: %s",
                  deposit->toolkit->server->report.problem);
        return RECEPTION_REFUSED;
    }
    deposit->used_at = loop_now();
    list_move_to_end(&deposits->list, &deposit->link);
    return is_in(deposit, USER_TOOLKIT_READY) ? RECEPTION_SERVED : RECEPTION_WAIT;
}

static struct deposit *receive(struct deposits *deposits, uid_t uid, struct offer *offer,
                               struct error *error)
{
    deposits->uploads++;
    struct user_toolkit *toolkit = take(deposits, offer->upload, error);
    offer->upload = NULL;
    struct deposit *deposit = add(deposits, uid, offer, toolkit);
    if (toolkit)
        return deposit;
    drop(deposits, deposit); /* so that nobody waits for it */
    return NULL;
}

enum reception deposits_offer(struct deposits *deposits, uid_t uid, struct offer *offer,
                              const struct user_toolkit **toolkit, struct error *error)
{
    if (offer->upload && is_being_tested(deposits, uid))
        return RECEPTION_WAIT;
    struct deposit *deposit =
        offer->upload ? receive(deposits, uid, offer, error) : find(deposits, uid, &offer->stamp);
    if (deposit) {
        *toolkit = deposit->toolkit;
        return deposit->toolkit ? use(deposits, deposit, error) : RECEPTION_WAIT;
    }
    if (error->code != CODE_OK || !may_fit(deposits, offer->size, error))
        return RECEPTION_REFUSED;
    add(deposits, uid, offer, NULL);
    return RECEPTION_SEND;
}

struct fork_server *deposits_server(struct deposits *deposits, uid_t uid, const char *name,
                                    struct error *error)
{
    LIST_EACH (deposit, struct deposit, link, &deposits->list)
        if (deposit->uid == uid && deposit->toolkit && strcmp(deposit->toolkit->name, name) == 0)
            return use(deposits, deposit, error) == RECEPTION_SERVED ? deposit->toolkit->server
                                                                     : NULL;
    error_set(error, CODE_UNAVAILABLE, "the daemon has no NVRTC %s of this user's", name);
    error_hint(error, "bring it again: one leaves when it is unused, and at a restart");
    return NULL;
}
