#include "daemon/cache/fleet.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/loop.h"
#include "daemon/cache/redis.h"

#define FLEET_FORMAT "cupj:1"

struct fleet {
    unsigned holders;
    const struct config *config;
    struct fleet_settings settings;
    struct redis *redis;
    char token[33]; /* marks this daemon's leases */
    char signer[9]; /* of the secret, so that nodes with another do not overwrite our entries */
    struct fleet_status status;
};

/* The braces keep both on one shard, behind a proxy that has shards. */
struct names {
    char results[sizeof FLEET_FORMAT ":{}" + DIGEST_HEX_SIZE];
    char lease[sizeof FLEET_FORMAT ":{}:lease" + DIGEST_HEX_SIZE];
};

/* hiredis copies a value on the loop, and a store serves nobody else while it sends one. */
#define LARGEST_ENTRY (16 * MIB)

/* A week, and at most MOST_VARIANTS results. */
static const char upload_script[] =
    "local stored = redis.pcall('HSET', KEYS[1], ARGV[2], ARGV[3]) "
    "if redis.call('GET', KEYS[2]) == ARGV[1] then redis.call('DEL', KEYS[2]) end "
    "if type(stored) == 'table' then return stored end "
    "local fields = redis.call('HKEYS', KEYS[1]) "
    "if #fields > 8 then redis.call('HDEL', KEYS[1], fields[fields[1] == ARGV[2] and 2 or 1]) end "
    "return redis.call('EXPIRE', KEYS[1], 604800)";

#define CHECKED_RESULTS FLEET_FORMAT ":{check}"

/* Runs each command that this file uses, and leaves nothing behind. Redis does not say
 * which command of a script it refused. */
static const char check_script[] =
    "local results, lease = KEYS[1], KEYS[2] "
    "for _, words in ipairs{{'SET', lease, 1, 'PX', 1000}, {'GET', lease}, {'EXISTS', lease}, "
    "{'PEXPIRE', lease, 1000}, {'DEL', lease}, {'HSET', results, 1, 1}, {'EXPIRE', results, 1}, "
    "{'HLEN', results}, {'HKEYS', results}, {'HVALS', results}, {'HDEL', results, 1}} do "
    "local reply = redis.pcall(unpack(words)) "
    "if type(reply) == 'table' and reply.err then "
    "return redis.error_reply(reply.err .. ' (' .. words[1] .. ')') end "
    "end return 1";

static const struct redis_checks checks = {
    .reading = (const char *const[]){"HVALS", CHECKED_RESULTS, NULL},
    .writing = (const char *const[]){"EVAL", check_script, "2", (CHECKED_RESULTS),
                                     (CHECKED_RESULTS ":lease"), NULL},
};

/* One download or upload. Signing and checking go off the loop. */
struct shipment {
    struct fleet *fleet;
    struct fetch *fetch;
    struct entry *entry;
    struct buffer values[MOST_VARIANTS];
    size_t count;
};

static struct names fleet_names(const struct digest *key)
{
    char hex[DIGEST_HEX_SIZE];
    struct names names;
    snprintf(names.results, sizeof names.results, FLEET_FORMAT ":{%s}",
             digest_hex(hex, key->bytes, sizeof key->bytes));
    snprintf(names.lease, sizeof names.lease, "%s:lease", names.results);
    return names;
}

/* Runs a Lua script, with KEYS = {results, lease} and ARGV = {token, first, second}. */
static bool fleet_run(struct fleet *fleet, const char *script, const struct digest *key,
                      struct bytes first, struct bytes second, redis_callback *callback,
                      void *context)
{
    struct names names = fleet_names(key);
    const struct bytes words[] = {
        bytes_of("EVAL"),      bytes_of(script),       bytes_of("2"), bytes_of(names.results),
        bytes_of(names.lease), bytes_of(fleet->token), first,         second};
    return redis_send(fleet->redis, words, COUNT(words), callback, context);
}

/* The key has the user in it, so an entry can be moved neither to another step nor to another user.
 */
static struct digest sign(const struct fleet *fleet, const struct digest *key, struct bytes body)
{
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_text(&hasher, FLEET_FORMAT);
    hasher_digest(&hasher, key);
    hasher_bytes(&hasher, body);
    struct digest signed_part = hasher_result(&hasher), signature;
    struct bytes secret = fleet->settings.secret;
    if (!HMAC(EVP_sha256(), secret.data, (int)secret.size, signed_part.bytes,
              sizeof signed_part.bytes, signature.bytes, NULL))
        memory_exhausted();
    return signature;
}

struct fleet *fleet_open(const struct config *config, struct error *error)
{
    struct fleet *fleet = NEW(struct fleet);
    *fleet = (struct fleet){.holders = 1, .config = config};
    if (fleet_settings_read(&fleet->settings, config, error))
        fleet->redis = redis_open(&fleet->settings, &checks, error);
    if (!fleet->redis) {
        free(fleet);
        return NULL;
    }
    char token[sizeof fleet->token / 2];
    memory_randomize(token, sizeof token);
    digest_hex(fleet->token, token, sizeof token);
    digest_hex(fleet->signer, sign(fleet, &(struct digest){0}, bytes_of("")).bytes,
               sizeof fleet->signer / 2);
    return fleet;
}

/* Shipments hold it too, so that the last uploads still go out. */
void fleet_close(struct fleet *fleet)
{
    if (!fleet || --fleet->holders)
        return;
    redis_close(fleet->redis);
    free(fleet);
}

struct fleet_status fleet_status(const struct fleet *fleet)
{
    struct fleet_status status = fleet->status;
    status.errors = redis_status(fleet->redis).errors;
    status.problem = redis_status(fleet->redis).problem;
    return status;
}

static struct shipment *shipment_new(struct fleet *fleet)
{
    struct shipment *shipment = NEW(struct shipment);
    shipment->fleet = fleet;
    fleet->holders++;
    return shipment;
}

static void shipment_free(struct shipment *shipment)
{
    for (size_t i = 0; i < MOST_VARIANTS; i++)
        buffer_free(&shipment->values[i]);
    entry_release(shipment->entry);
    fleet_close(shipment->fleet);
    free(shipment);
}

static void check_values(void *context)
{
    struct shipment *shipment = context;
    struct fetch *fetch = shipment->fetch;
    for (struct buffer *value = shipment->values; value < shipment->values + shipment->count;
         value++) {
        if (value->size <= sizeof(struct digest))
            continue;
        struct digest expected =
            sign(shipment->fleet, &fetch->key, bytes_after(buffer_bytes(value), sizeof expected));
        if (CRYPTO_memcmp(value->data, expected.bytes, sizeof expected) != 0)
            continue;
        buffer_drop_front(value, sizeof expected);
        struct entry *entry = entry_new(&fetch->key, &fetch->tenant, memory_take(value));
        if (entry) {
            entry->name = fetch->name;
            entries_add(&fetch->found, entry);
        }
    }
}

static void on_values_checked(void *context)
{
    struct shipment *shipment = context;
    shipment->fleet->status.rejected += shipment->count - shipment->fetch->found.count;
    fetch_finish(shipment->fetch);
    shipment_free(shipment);
}

static void on_values(void *context, const redisReply *reply)
{
    struct shipment *shipment = context;
    size_t size = 0;
    shipment->fetch->offered = reply && reply->type == REDIS_REPLY_ARRAY ? reply->elements : 0;
    for (; shipment->count < shipment->fetch->offered && shipment->count < MOST_VARIANTS;
         shipment->count++) {
        const redisReply *value = reply->element[shipment->count];
        if (value->type == REDIS_REPLY_STRING &&
            value->len <= LARGEST_ENTRY + sizeof(struct digest))
            buffer_add(&shipment->values[shipment->count], value->str, value->len);
        size += shipment->values[shipment->count].size;
    }
    loop_offload(size, check_values, on_values_checked, shipment);
}

bool fleet_get(struct fleet *fleet, struct fetch *fetch)
{
    struct names names = fleet_names(&fetch->key);
    struct shipment *shipment = shipment_new(fleet);
    shipment->fetch = fetch;
    if (redis_send(fleet->redis, (struct bytes[]){bytes_of("HVALS"), bytes_of(names.results)}, 2,
                   on_values, shipment))
        return true;
    shipment_free(shipment);
    return false;
}

static void make_value(void *context)
{
    struct shipment *shipment = context;
    struct digest signature = sign(shipment->fleet, &shipment->entry->key, shipment->entry->body);
    buffer_add(shipment->values, &signature, sizeof signature);
    buffer_add_bytes(shipment->values, shipment->entry->body);
}

static void on_uploaded(void *context, const redisReply *reply)
{
    struct shipment *shipment = context;
    shipment->fleet->status.uploads += reply != NULL;
    shipment_free(shipment);
}

static void on_value_made(void *context)
{
    struct shipment *shipment = context;
    struct fleet *fleet = shipment->fleet;
    char field[sizeof fleet->signer + DIGEST_HEX_SIZE];
    digest_hex(stpcpy(field, fleet->signer), shipment->entry->variant.bytes,
               sizeof(struct digest) / 2);
    if (!fleet_run(fleet, upload_script, &shipment->entry->key, bytes_of(field),
                   buffer_bytes(shipment->values), on_uploaded, shipment))
        shipment_free(shipment);
}

bool fleet_put(struct fleet *fleet, struct entry *entry)
{
    if (!redis_status(fleet->redis).connected || entry->body.size > LARGEST_ENTRY)
        return false;
    struct shipment *shipment = shipment_new(fleet);
    shipment->entry = entry_hold(entry);
    loop_offload(SIZE_MAX, make_value, on_value_made, shipment); /* so the reply goes first */
    return true;
}

#define LEASE_MS "3000"

enum {
    RENEW_EVERY_MS = 1000,
    FIRST_POLL_MS = 20,
    LONGEST_POLL_MS = 1000,
    LONGEST_WAIT_MS = 120 * 1000 /* or the job's own limit, if that is less */
};

enum {
    OURS,
    THEIRS,
    NEWS
};

/* The count of results closes the gap between a look and this claim. */
static const char claim_script[] =
    "if redis.call('HLEN', KEYS[1]) > tonumber(ARGV[2]) then return 2 end "
    "return redis.call('SET', KEYS[2], ARGV[1], 'NX', 'PX', " LEASE_MS ") and 0 or 1";
/* With 0 milliseconds it gives the lease up. */
static const char extend_script[] =
    "if redis.call('GET', KEYS[2]) == ARGV[1] then redis.call('PEXPIRE', KEYS[2], ARGV[2]) end";

struct lease {
    struct fleet *fleet;
    struct digest key;
    struct claimant *claimant; /* NULL once it is released */
    struct timer *timer;
    bool asking, held;
    uint64_t began_at;
};

static void extend(struct lease *lease, const char *milliseconds)
{
    fleet_run(lease->fleet, extend_script, &lease->key, bytes_of(milliseconds), bytes_of(""), NULL,
              NULL);
}

void fleet_release(struct lease *lease, bool uploading)
{
    if (!lease)
        return;
    lease->claimant = NULL;
    if (lease->asking)
        return;
    if (lease->held && !uploading)
        extend(lease, "0");
    timer_free(lease->timer);
    fleet_close(lease->fleet);
    free(lease);
}

/* Polls grow apart with the wait, which adds a quarter to it at most, and spares the store. */
static void go_on(struct lease *lease, bool theirs, enum claim otherwise)
{
    uint64_t waited = loop_now() - lease->began_at, pause = FIRST_POLL_MS + waited / 4;
    lease->asking = false;
    if (!lease->claimant)
        fleet_release(lease, false);
    else if (theirs && waited < LONGEST_WAIT_MS && waited < lease->fleet->config->job_timeout_ms)
        timer_start(lease->timer, pause < LONGEST_POLL_MS ? pause : LONGEST_POLL_MS);
    else
        lease->claimant->decided(lease->claimant, theirs ? CLAIM_RUN : otherwise);
}

static bool is_number(const redisReply *reply, long long number)
{
    return reply && reply->type == REDIS_REPLY_INTEGER && reply->integer == number;
}

static void on_polled(void *context, const redisReply *reply)
{
    go_on(context, is_number(reply, 1), reply ? CLAIM_LOOK_AGAIN : CLAIM_RUN);
}

static void on_claimed(void *context, const redisReply *reply)
{
    struct lease *lease = context;
    lease->held = is_number(reply, OURS);
    if (lease->held)
        timer_start(lease->timer, RENEW_EVERY_MS);
    lease->fleet->status.waits += is_number(reply, THEIRS);
    go_on(lease, is_number(reply, THEIRS), is_number(reply, NEWS) ? CLAIM_LOOK_AGAIN : CLAIM_RUN);
}

static void on_timer(void *context)
{
    struct lease *lease = context;
    if (lease->held) {
        if (lease->claimant->is_progressing(lease->claimant))
            extend(lease, LEASE_MS);
        timer_start(lease->timer, RENEW_EVERY_MS);
        return;
    }
    struct names names = fleet_names(&lease->key);
    lease->asking =
        redis_send(lease->fleet->redis, (struct bytes[]){bytes_of("EXISTS"), bytes_of(names.lease)},
                   2, on_polled, lease);
    if (!lease->asking)
        on_polled(lease, NULL);
}

struct lease *fleet_claim(struct fleet *fleet, const struct digest *key, size_t offered,
                          struct claimant *claimant)
{
    char count[24];
    snprintf(count, sizeof count, "%zu", offered);
    struct lease *lease = NEW(struct lease);
    *lease = (struct lease){
        .fleet = fleet, .key = *key, .claimant = claimant, .asking = true, .began_at = loop_now()};
    if (!fleet_run(fleet, claim_script, key, bytes_of(count), bytes_of(""), on_claimed, lease)) {
        free(lease);
        return NULL;
    }
    fleet->holders++;
    lease->timer = timer_new(on_timer, lease);
    return lease;
}
