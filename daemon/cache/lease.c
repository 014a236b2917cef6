#include <stdlib.h>

#include "daemon/base/loop.h"
#include "daemon/cache/internal.h"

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
