#include "daemon/fleet/fleet.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/fleet/parts.h"

/* A larger body goes in parts. */
#define LARGEST_WHOLE_BODY (16 * MIB)
/* Uploads of more go one at a time, so that look-ups do not wait behind them all. */
#define LARGEST_SMALL_BODY MIB
#define MOST_LARGE_BYTES (1024 * MIB)
#define LEASE_MS "3000"

enum {
    RENEW_EVERY_MS = 1000,
    FIRST_POLL_MS = 20,
    LONGEST_POLL_MS = 1000,
    LONGEST_WAIT_MS = 120 * 1000 /* or the job's own limit, if that is less */
};

struct fleet {
    unsigned holders;
    const struct fleet_settings *settings;
    struct store *store;
    char token[33]; /* marks this daemon's leases */
    char signer[9]; /* of the secret, so that nodes with another do not overwrite our entries */
    struct fleet_status status;
    struct link large_uploads; /* the first is on its way */
    size_t large_bytes;        /* of those */
};

/* The braces keep both on one shard. */
struct names {
    char results[sizeof FLEET_FORMAT ":{}" + DIGEST_HEX_SIZE];
    char lease[sizeof FLEET_FORMAT ":{}:lease" + DIGEST_HEX_SIZE];
};

/* It keeps at most MOST_VARIANTS results. */
static const char upload_script[] =
    "local stored = redis.pcall('HSET', KEYS[1], ARGV[2], ARGV[3]) "
    "if redis.call('GET', KEYS[2]) == ARGV[1] then redis.call('DEL', KEYS[2]) end "
    "if type(stored) == 'table' then return stored end "
    "local fields = redis.call('HKEYS', KEYS[1]) "
    "if #fields > 8 then redis.call('HDEL', KEYS[1], fields[fields[1] == ARGV[2] and 2 or 1]) end "
    "return redis.call('EXPIRE', KEYS[1], " KEPT_SECONDS ")";

/* With 0 milliseconds it gives the lease up. */
static const char extend_script[] =
    "if redis.call('GET', KEYS[2]) == ARGV[1] then redis.call('PEXPIRE', KEYS[2], ARGV[2]) end";

/* Runs each command that the fleet uses, and leaves nothing behind. Redis does not say which
 * command of a script it refused. */
static const char check_script[] =
    "local results, lease, read = KEYS[1], KEYS[2] "
    "for _, words in ipairs{{'SET', lease, 1, 'PX', 1000}, {'GET', lease}, {'EXISTS', lease}, "
    "{'PEXPIRE', lease, 1000}, {'DEL', lease}, {'HSET', results, 1, ARGV[1]}, "
    "{'EXPIRE', results, 1}, {'HLEN', results}, {'HKEYS', results}, {'HVALS', results}, "
    "{'HDEL', results, 1}} do "
    "local reply = redis.pcall(unpack(words)) "
    "if type(reply) == 'table' and reply.err then "
    "return redis.error_reply(reply.err .. ' (' .. words[1] .. ')') end "
    "if words[1] == 'HVALS' then read = reply[1] end "
    "end return read";

static struct names names_with(const char *tag)
{
    struct names names;
    snprintf(names.results, sizeof names.results, FLEET_FORMAT ":{%s}", tag);
    snprintf(names.lease, sizeof names.lease, "%s:lease", names.results);
    return names;
}

static struct names names_of(const struct digest *key)
{
    char hex[DIGEST_HEX_SIZE];
    return names_with(digest_hex(hex, key->bytes, sizeof key->bytes));
}

static struct buffer make_check(enum check check, const char *tag)
{
    struct names names = names_with(tag);
    if (check == CHECK_READING)
        return REDIS_COMMAND(bytes_of("HVALS"), bytes_of(names.results));
    return REDIS_COMMAND(bytes_of("EVAL"), bytes_of(check_script), bytes_of("2"),
                         bytes_of(names.results), bytes_of(names.lease), bytes_of(tag));
}

/* Runs a Lua script, with KEYS = {results, lease} and ARGV = {token, first, second}. */
static void fleet_run(struct fleet *fleet, const char *script, const struct digest *key,
                      const char *first, struct bytes second, redis_callback *callback,
                      void *context)
{
    struct names names = names_of(key);
    store_send(fleet->store, names.results,
               REDIS_COMMAND(bytes_of("EVAL"), bytes_of(script), bytes_of("2"),
                             bytes_of(names.results), bytes_of(names.lease), bytes_of(fleet->token),
                             bytes_of(first), second),
               callback, context);
}

static void extend_lease(struct fleet *fleet, const struct digest *key, const char *milliseconds)
{
    fleet_run(fleet, extend_script, key, milliseconds, bytes_of(""), NULL, NULL);
}

/* What is signed says what it is, so that neither can pass for the other. */
#define A_BODY FLEET_FORMAT
#define A_REFERENCE FLEET_FORMAT ":reference"

/* The key has the user in it, so an entry can be moved neither to another step nor to another user.
 */
static struct digest sign(const struct fleet *fleet, const char *what, const struct digest *key,
                          struct bytes content)
{
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_text(&hasher, what);
    hasher_digest(&hasher, key);
    hasher_bytes(&hasher, content);
    struct digest signed_part = hasher_result(&hasher), signature;
    struct bytes secret = fleet->settings->secret;
    if (!HMAC(EVP_sha256(), secret.data, (int)secret.size, signed_part.bytes,
              sizeof signed_part.bytes, signature.bytes, NULL))
        memory_exhausted();
    return signature;
}

/* A value is a signature, and then what is signed. */
static bool is_signed(const struct fleet *fleet, const char *what, const struct digest *key,
                      struct bytes value)
{
    if (value.size <= sizeof(struct digest))
        return false;
    struct digest expected = sign(fleet, what, key, bytes_after(value, sizeof expected));
    return CRYPTO_memcmp(value.data, expected.bytes, sizeof expected) == 0;
}

struct fleet *fleet_open(const struct config *config, struct error *error)
{
    const struct fleet_settings *settings = fleet_settings_read(config, error);
    if (!settings)
        return NULL;
    struct fleet *fleet = NEW(struct fleet);
    *fleet = (struct fleet){1, settings, .store = store_open(settings, make_check)};
    list_init(&fleet->large_uploads);
    char token[sizeof fleet->token / 2];
    memory_randomize(token, sizeof token);
    digest_hex(fleet->token, token, sizeof token);
    digest_hex(fleet->signer, sign(fleet, A_BODY, &(struct digest){0}, bytes_of("")).bytes,
               sizeof fleet->signer / 2);
    return fleet;
}

static struct fleet *fleet_hold(struct fleet *fleet)
{
    fleet->holders++;
    return fleet;
}

/* Downloads, uploads and leases hold it too, so that the last uploads still go out. */
void fleet_close(struct fleet *fleet)
{
    if (!fleet || --fleet->holders)
        return;
    store_close(fleet->store);
    free(fleet);
}

struct fleet_status fleet_status(const struct fleet *fleet)
{
    struct fleet_status status = fleet->status;
    status.errors += store_errors(fleet->store);
    status.problem = store_problem(fleet->store);
    return status;
}

void fleet_survey(struct fleet *fleet, survey_callback *callback, void *context)
{
    store_survey(fleet->store, callback, context);
}

static uint64_t longest_wait_ms(const struct fleet *fleet)
{
    uint64_t jobs_ms = fleet->settings->config->job_timeout_ms;
    return jobs_ms < LONGEST_WAIT_MS ? jobs_ms : LONGEST_WAIT_MS;
}

/* Downloads. Signatures are checked off the loop. */

/* A signature, and then the signature and the size of a body that is in parts. */
#define REFERENCE_BYTES (2 * sizeof(struct digest) + sizeof(uint64_t))

struct download {
    struct fleet *fleet;
    struct fetch *fetch;
    struct buffer values[MOST_VARIANTS];
    size_t count;
    size_t gathered; /* of those: the others may still be references */
};

static void check_values(void *context)
{
    struct download *download = context;
    struct fetch *fetch = download->fetch;
    for (struct buffer *value = download->values; value < download->values + download->count;
         value++) {
        if (!is_signed(download->fleet, A_BODY, &fetch->key, buffer_bytes(value)))
            continue;
        buffer_drop_front(value, sizeof(struct digest));
        struct entry *entry = entry_new(&fetch->key, &fetch->tenant, memory_take(value));
        if (entry) {
            entry->name = fetch->name;
            entries_add(&fetch->found, entry);
        }
    }
}

static void on_values_checked(void *context)
{
    struct download *download = context;
    download->fleet->status.rejected += download->count - download->fetch->found.count;
    fetch_finish(download->fetch);
    for (size_t i = 0; i < download->count; i++)
        buffer_free(&download->values[i]);
    fleet_close(download->fleet);
    free(download);
}

static void gather(struct download *download);

/* The store may have evicted a part. That is a plain miss, and no sign of a forger. */
static void on_parts_come(void *context, bool whole)
{
    struct download *download = context;
    if (whole) {
        download->gathered++;
    } else {
        buffer_free(&download->values[download->gathered]);
        download->values[download->gathered] = download->values[--download->count];
    }
    gather(download);
}

/* Turns each reference into the value that it stands for, and then checks them all. */
static void gather(struct download *download)
{
    for (; download->gathered < download->count; download->gathered++) {
        struct buffer *value = &download->values[download->gathered];
        if (value->size != REFERENCE_BYTES ||
            !is_signed(download->fleet, A_REFERENCE, &download->fetch->key, buffer_bytes(value)))
            continue;
        struct digest signature;
        struct reader reference = {.left = bytes_after(buffer_bytes(value), sizeof signature)};
        reader_copy(&reference, &signature, sizeof signature);
        size_t size = reader_u64(&reference);
        buffer_free(value);
        buffer_add(value, &signature, sizeof signature);
        char *body = buffer_reserve(value, size);
        if (!body)
            memory_exhausted();
        value->size += size;
        parts_get(download->fleet->store, &signature, body, size,
                  loop_now() + longest_wait_ms(download->fleet), on_parts_come, download);
        return;
    }
    size_t size = 0;
    for (size_t i = 0; i < download->count; i++)
        size += download->values[i].size;
    loop_offload(size, check_values, on_values_checked, download);
}

static void on_values(void *context, const redisReply *reply)
{
    struct download *download = context;
    download->fetch->offered = reply_item(reply, 0) ? reply->elements : 0;
    for (; download->count < download->fetch->offered && download->count < MOST_VARIANTS;
         download->count++) {
        struct bytes value = reply_string(reply_item(reply, download->count));
        if (value.size && value.size <= sizeof(struct digest) + LARGEST_WHOLE_BODY)
            buffer_add_bytes(&download->values[download->count], value);
    }
    gather(download);
}

void fleet_get(struct fleet *fleet, struct fetch *fetch)
{
    struct names names = names_of(&fetch->key);
    struct download *download = NEW(struct download);
    *download = (struct download){fleet_hold(fleet), .fetch = fetch};
    store_send(fleet->store, names.results,
               REDIS_COMMAND(bytes_of("HVALS"), bytes_of(names.results)), on_values, download);
}

/* Uploads. They are signed off the loop. */

struct upload {
    struct link link; /* if it is large */
    struct fleet *fleet;
    struct entry *entry;
    struct names names;
    struct digest signature; /* of the body */
    struct buffer value;
    struct timer *renewal; /* of the lease, so that other nodes wait for a long upload */
};

static void make_value(void *context)
{
    struct upload *upload = context;
    const struct entry *entry = upload->entry;
    struct digest signature = sign(upload->fleet, A_BODY, &entry->key, entry->body);
    struct buffer reference = {0};
    upload->signature = signature;
    if (entry->body.size > LARGEST_WHOLE_BODY) {
        buffer_add(&reference, &signature, sizeof signature);
        buffer_add_u64(&reference, entry->body.size);
        signature = sign(upload->fleet, A_REFERENCE, &entry->key, buffer_bytes(&reference));
    }
    buffer_add(&upload->value, &signature, sizeof signature);
    buffer_add_bytes(&upload->value, reference.size ? buffer_bytes(&reference) : entry->body);
    buffer_free(&reference);
}

static void on_value_made(void *context);

static void start_upload(struct upload *upload)
{
    if (upload)
        loop_offload(SIZE_MAX, make_value, on_value_made, upload); /* so the reply goes first */
}

static void on_uploaded(void *context, const redisReply *reply)
{
    struct upload *upload = context;
    struct fleet *fleet = upload->fleet;
    fleet->status.uploads += reply_is_number(reply, 1);
    if (upload->entry->body.size > LARGEST_SMALL_BODY) {
        list_remove(&upload->link);
        fleet->large_bytes -= upload->entry->body.size;
        start_upload(LIST_FIRST(struct upload, link, &fleet->large_uploads));
    }
    timer_free(upload->renewal);
    buffer_free(&upload->value);
    entry_release(upload->entry);
    fleet_close(fleet);
    free(upload);
}

static void send_value(struct upload *upload)
{
    struct fleet *fleet = upload->fleet;
    char field[sizeof fleet->signer + DIGEST_HEX_SIZE];
    digest_hex(stpcpy(field, fleet->signer), upload->entry->variant.bytes,
               sizeof(struct digest) / 2);
    fleet_run(fleet, upload_script, &upload->entry->key, field, buffer_bytes(&upload->value),
              on_uploaded, upload);
    buffer_free(&upload->value);
}

static void on_parts_gone(void *context, bool whole)
{
    struct upload *upload = context;
    if (whole) {
        send_value(upload);
    } else {
        extend_lease(upload->fleet, &upload->entry->key, "0");
        on_uploaded(upload, NULL);
    }
}

static void on_value_made(void *context)
{
    struct upload *upload = context;
    if (upload->entry->body.size > LARGEST_WHOLE_BODY)
        parts_put(upload->fleet->store, &upload->signature, upload->names.results,
                  upload->entry->body, on_parts_gone, upload);
    else
        send_value(upload);
}

static void renew_for_upload(void *context)
{
    struct upload *upload = context;
    extend_lease(upload->fleet, &upload->entry->key, LEASE_MS);
    timer_start(upload->renewal, RENEW_EVERY_MS);
}

void fleet_put(struct fleet *fleet, struct entry *entry)
{
    bool is_large = entry->body.size > LARGEST_SMALL_BODY;
    if (is_large && fleet->large_bytes > MOST_LARGE_BYTES) {
        fleet->status.errors++;
        extend_lease(fleet, &entry->key, "0");
        return;
    }
    struct upload *upload = NEW(struct upload);
    *upload = (struct upload){.fleet = fleet_hold(fleet),
                              .entry = entry_hold(entry),
                              .names = names_of(&entry->key),
                              .renewal = timer_new(renew_for_upload, upload)};
    timer_start(upload->renewal, RENEW_EVERY_MS);
    if (!is_large || list_empty(&fleet->large_uploads))
        start_upload(upload);
    if (is_large) {
        list_append(&fleet->large_uploads, &upload->link);
        fleet->large_bytes += entry->body.size;
    }
}

/* Leases. */

enum {
    OURS,
    THEIRS,
    NEWS
};

/* The count of results closes the gap between a look and this claim. */
static const char claim_script[] =
    "if redis.call('HLEN', KEYS[1]) > tonumber(ARGV[2]) then return 2 end "
    "return redis.call('SET', KEYS[2], ARGV[1], 'NX', 'PX', " LEASE_MS ") and 0 or 1";

struct lease {
    struct fleet *fleet;
    struct digest key;
    struct claimant *claimant; /* NULL once it is released */
    struct timer *timer;
    bool asking, held;
    uint64_t began_at;
};

void fleet_release(struct lease *lease, bool uploading)
{
    if (!lease)
        return;
    lease->claimant = NULL;
    if (lease->asking)
        return;
    if (lease->held && !uploading)
        extend_lease(lease->fleet, &lease->key, "0");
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
    else if (theirs && waited < longest_wait_ms(lease->fleet))
        timer_start(lease->timer, pause < LONGEST_POLL_MS ? pause : LONGEST_POLL_MS);
    else
        lease->claimant->decided(lease->claimant, theirs ? CLAIM_RUN : otherwise);
}

static void on_polled(void *context, const redisReply *reply)
{
    go_on(context, reply_is_number(reply, 1),
          reply_is_number(reply, 0) ? CLAIM_LOOK_AGAIN : CLAIM_RUN);
}

static void on_claimed(void *context, const redisReply *reply)
{
    struct lease *lease = context;
    lease->held = reply_is_number(reply, OURS);
    if (lease->held)
        timer_start(lease->timer, RENEW_EVERY_MS);
    lease->fleet->status.waits += reply_is_number(reply, THEIRS);
    go_on(lease, reply_is_number(reply, THEIRS),
          reply_is_number(reply, NEWS) ? CLAIM_LOOK_AGAIN : CLAIM_RUN);
}

static void on_timer(void *context)
{
    struct lease *lease = context;
    if (lease->held) {
        if (lease->claimant->is_progressing(lease->claimant))
            extend_lease(lease->fleet, &lease->key, LEASE_MS);
        timer_start(lease->timer, RENEW_EVERY_MS);
        return;
    }
    struct names names = names_of(&lease->key);
    lease->asking = true;
    store_send(lease->fleet->store, names.lease,
               REDIS_COMMAND(bytes_of("EXISTS"), bytes_of(names.lease)), on_polled, lease);
}

struct lease *fleet_claim(struct fleet *fleet, const struct digest *key, size_t offered,
                          struct claimant *claimant)
{
    char count[24];
    snprintf(count, sizeof count, "%zu", offered);
    struct lease *lease = NEW(struct lease);
    *lease = (struct lease){.fleet = fleet_hold(fleet),
                            .key = *key,
                            .claimant = claimant,
                            .timer = timer_new(on_timer, lease),
                            .asking = true,
                            .began_at = loop_now()};
    fleet_run(fleet, claim_script, key, count, bytes_of(""), on_claimed, lease);
    return lease;
}
