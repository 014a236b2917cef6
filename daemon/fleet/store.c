#include "daemon/fleet/store.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"

enum {
    NO_SLOT = -1,
    QUICK_HOPS = 3, /* after so many redirects, a command pauses before each further one */
    PAUSE_MS = 20,
    LONGEST_REDIRECTS_MS = 2000,
    REFRESH_SOON_MS = 100,
    REFRESH_AGAIN_MS = 1000, /* while a shard has a problem */
    TAG_SIZE = 24
};

/* A server that --remote, the map or a redirect has named. */
struct member {
    struct link link;
    struct store *store;
    char *host;
    int port;
    struct redis *redis; /* NULL until it is needed */
    unsigned slots;
    unsigned requests;
    bool listed;     /* by the last map, perhaps as a replica */
    bool is_outside; /* its own map is empty, as after it was taken out of the cluster */
};

struct store {
    const struct fleet_settings *settings;
    check_maker *make_check;
    unsigned holders; /* its owner, and each request */
    bool closed;
    struct link members;  /* the one that was last asked for the map is at the end */
    struct member *named; /* by --remote. It has every slot that no other is known to have */
    struct member *owners[STORE_SLOTS];
    struct link news; /* an event: a member's status has changed, or a pause is over */
    struct timer *pause;

    bool is_cluster;
    struct member *asked;  /* for the map; NULL between refreshes */
    struct link refreshed; /* an event */
    struct timer *refresh;
    char map_problem[256];

    char problem[512]; /* as the log last had it; "" if all is well */
    uint64_t errors;
};

struct request {
    struct deferred deferred;
    struct member *member; /* where it goes next */
    int slot;              /* NO_SLOT for a command that is meant for that member */
    struct buffer command;
    bool asking; /* the member is taking the slot over, and serves only who says ASKING */
    unsigned hops;
    uint64_t first_hop_at;
    redis_callback *callback;
    void *context;
};

static void refresh(void *context);
static void on_member_changed(void *context);

/* CRC-16/XMODEM of the key, or of its first part in braces if it has one. */
static int slot_of(const char *key)
{
    const char *open = strchr(key, '{'), *close = open ? strchr(open, '}') : NULL;
    struct bytes hashed = close && close > open + 1
                              ? (struct bytes){open + 1, (size_t)(close - open - 1)}
                              : bytes_of(key);
    unsigned crc = 0;
    for (size_t i = 0; i < hashed.size; i++) {
        crc ^= (unsigned)(unsigned char)hashed.data[i] << 8;
        for (int bit = 0; bit < 8; bit++)
            crc = crc & 0x8000 ? crc << 1 ^ 0x1021 : crc << 1;
    }
    return (int)(crc % STORE_SLOTS);
}

/* Members. */

/* A tag in one of its slots, if it has any. */
static const char *member_tag(const struct member *member, char tag[TAG_SIZE])
{
    snprintf(tag, TAG_SIZE, "check");
    for (unsigned i = 0; member->slots && member->store->owners[slot_of(tag)] != member; i++)
        snprintf(tag, TAG_SIZE, "check%u", i);
    return tag;
}

static struct buffer make_members_check(void *context, enum check check)
{
    const struct member *member = context;
    char tag[TAG_SIZE];
    return member->store->make_check(check, member_tag(member, tag));
}

static struct redis *member_connection(struct member *member)
{
    static const struct redis_owner owner = {make_members_check, on_member_changed};
    if (!member->redis)
        member->redis =
            redis_open(member->store->settings, member->host, member->port, &owner, member);
    return member->redis;
}

static struct member *member_find_or_add(struct store *store, struct bytes host, int port)
{
    LIST_EACH (member, struct member, link, &store->members)
        if (member->port == port && bytes_equal(bytes_of(member->host), host))
            return member;
    struct member *member = NEW(struct member);
    *member = (struct member){.store = store, .host = memory_text(host), .port = port};
    list_append(&store->members, &member->link);
    return member;
}

/* A server leaves a host out to say that it is the one by which it was reached itself. NULL for an
 * address that is none. */
static struct member *member_named_by(struct member *teller, struct bytes host, long long port)
{
    if (port <= 0 || port > UINT16_MAX || bytes_equal(host, bytes_of("?")))
        return NULL;
    return member_find_or_add(teller->store, host.size ? host : bytes_of(teller->host), (int)port);
}

static void member_free(struct member *member)
{
    list_remove(&member->link);
    redis_close(member->redis);
    free(member->host);
    free(member);
}

static void member_describe(const struct member *member, char *out, size_t size)
{
    snprintf(out, size, strchr(member->host, ':') ? "[%s]:%d" : "%s:%d", member->host,
             member->port);
}

static void member_take_slot(struct member *member, int slot)
{
    struct member **owner = &member->store->owners[slot];
    if (*owner)
        (*owner)->slots--;
    *owner = member;
    member->slots++;
}

/* The store's state. */

static void set_problem(struct store *store, const char *problem, bool connected)
{
    if (strcmp(problem, store->problem) == 0)
        return;
    snprintf(store->problem, sizeof store->problem, "%s", problem);
    const char *what = store->is_cluster ? "a shard of the fleet cache" : "the fleet cache";
    if (!problem[0])
        log_line("the fleet cache at %s is in use", store->settings->host);
    else if (problem == store->map_problem)
        log_warning("the fleet cache is a cluster, and refuses a command (%s)", problem);
    else if (connected)
        log_warning("%s refuses a command (%s); results are not shared", what, problem);
    else
        log_warning("%s is out of use (%s); building locally", what, problem);
}

/* A problem counts at once. All is well only once every shard is known, and has been checked. */
static void update_problem(struct store *store)
{
    bool is_settled = !store->asked;
    LIST_EACH (member, struct member, link, &store->members) {
        if (!member->slots)
            continue;
        struct redis_status status = redis_status(member_connection(member));
        is_settled &= !status.is_new;
        if (!status.problem)
            continue;
        char address[SHARD_ADDRESS_SIZE], problem[sizeof store->problem];
        member_describe(member, address, sizeof address);
        snprintf(problem, sizeof problem, "%.250s: %s", address, status.problem);
        set_problem(store, store->is_cluster ? problem : status.problem, status.connected);
        return;
    }
    if (is_settled)
        set_problem(store, store->map_problem, true);
}

static void refresh_within(struct store *store, uint64_t milliseconds)
{
    uint64_t due_ms = jittered(milliseconds);
    uint64_t left_ms = timer_running(store->refresh) ? timer_stop(store->refresh) : due_ms;
    timer_start(store->refresh, left_ms < due_ms ? left_ms : due_ms);
}

/* A server that has come back may be a cluster now, and a shard that is gone may have been
 * replaced. */
static void on_member_changed(void *context)
{
    struct member *member = context;
    struct store *store = member->store;
    struct redis_status status = redis_status(member->redis);
    if (!store->is_cluster && status.connected)
        refresh(store);
    else if (store->is_cluster && status.problem && member->slots)
        refresh_within(store, REFRESH_AGAIN_MS);
    update_problem(store);
    defer_announce(&store->news);
}

static void store_release(struct store *store)
{
    if (--store->holders)
        return;
    LIST_EACH (member, struct member, link, &store->members)
        member_free(member);
    timer_free(store->pause);
    timer_free(store->refresh);
    free(store);
}

/* Requests. */

static void request_go(struct deferred *deferred);

static void request_aim(struct request *request, struct member *member, bool asking)
{
    request->member->requests--;
    request->member = member;
    member->requests++;
    request->asking = asking;
}

static void request_finish(struct request *request, const redisReply *reply)
{
    struct member *member = request->member;
    if (request->callback)
        request->callback(request->context, reply);
    member->requests--;
    buffer_free(&request->command);
    free(request);
    store_release(member->store);
}

static void request_fail(struct deferred *deferred)
{
    request_finish(OWNER(deferred, struct request, deferred), NULL);
}

/* In "MOVED 3999 10.0.0.7:6379", and likewise after ASK. An IPv6 address has no brackets. */
static struct member *redirect_target(struct member *teller, const char *redirect)
{
    const char *host = strrchr(redirect, ' ') + 1, *colon = strrchr(host, ':');
    return colon ? member_named_by(teller, (struct bytes){host, (size_t)(colon - host)},
                                   strtol(colon + 1, NULL, 10))
                 : NULL;
}

/* MOVED names the slot's new owner, and ASK a member that has only these keys of it so far.
 * TRYAGAIN says that neither can serve the command until the whole slot has moved. */
static bool request_follow(struct request *request, const redisReply *reply)
{
    struct store *store = request->member->store;
    if (!request->hops++)
        request->first_hop_at = loop_now();
    if (store->closed || loop_now() - request->first_hop_at >= LONGEST_REDIRECTS_MS)
        return false;
    bool is_ask = reply_is_error(reply, "ASK "), is_moved = reply_is_error(reply, "MOVED ");
    struct member *next = is_ask || is_moved ? redirect_target(request->member, reply->str)
                                             : store->owners[request->slot];
    if (!next)
        return false;
    store->is_cluster = true;
    if (is_moved) {
        member_take_slot(next, request->slot);
        refresh_within(store, REFRESH_SOON_MS);
    }
    request_aim(request, next, is_ask);
    if ((is_ask || is_moved) && request->hops <= QUICK_HOPS) {
        defer(&request->deferred, request_go);
    } else {
        defer_until(&store->news, &request->deferred, request_go);
        if (!timer_running(store->pause))
            timer_start(store->pause, PAUSE_MS);
    }
    return true;
}

static void on_reply(void *context, const redisReply *reply)
{
    struct request *request = context;
    if (request->slot != NO_SLOT) {
        if (reply_is_redirect(reply) && request_follow(request, reply))
            return;
        request->member->store->errors += !reply || reply_is_error(reply, "");
        if (reply && reply_is_error(reply, ""))
            redis_note_refusal(request->member->redis, reply->str);
    }
    request_finish(request, reply);
}

static void request_go(struct deferred *deferred)
{
    struct request *request = OWNER(deferred, struct request, deferred);
    struct store *store = request->member->store;
    struct redis *redis = store->closed ? NULL : member_connection(request->member);
    if (redis && redis_status(redis).is_new) {
        defer_until(&store->news, deferred, request_go);
        return;
    }
    if (redis && request->asking)
        redis_send(redis, bytes_of("*1\r\n$6\r\nASKING\r\n"), NULL, NULL);
    if (redis && redis_send(redis, buffer_bytes(&request->command), on_reply, request))
        return;
    store->errors += redis && redis_status(redis).connected; /* and so it is far behind */
    defer(deferred, request_fail);
}

static void request_start(struct member *member, int slot, struct buffer command,
                          redis_callback *callback, void *context)
{
    struct request *request = NEW(struct request);
    *request = (struct request){.member = member,
                                .slot = slot,
                                .command = command,
                                .callback = callback,
                                .context = context};
    member->requests++;
    member->store->holders++;
    request_go(&request->deferred);
}

void store_send(struct store *store, const char *key, struct buffer command,
                redis_callback *callback, void *context)
{
    int slot = slot_of(key);
    request_start(store->owners[slot], slot, command, callback, context);
}

static void on_pause_over(void *context)
{
    struct store *store = context;
    defer_announce(&store->news);
}

/* The map. */

static long long number_in(const redisReply *reply)
{
    return reply && reply->type == REDIS_REPLY_INTEGER ? reply->integer : -1;
}

/* A range is its first and last slot, and then a host and a port for its primary and each replica.
 */
static void take_range(struct store *store, const redisReply *range)
{
    long long first = number_in(reply_item(range, 0)), last = number_in(reply_item(range, 1));
    const redisReply *server;
    for (size_t i = 2; (server = reply_item(range, i)); i++) {
        struct member *member = member_named_by(store->asked, reply_string(reply_item(server, 0)),
                                                number_in(reply_item(server, 1)));
        if (!member)
            continue;
        member->listed = true;
        for (long long slot = first; i == 2 && first >= 0 && slot <= last && slot < STORE_SLOTS;
             slot++)
            member_take_slot(member, (int)slot);
    }
}

/* Only shards and the named server stay connected. Replicas are remembered, for the day when none
 * of those answers. */
static void take_map(struct store *store, const redisReply *map)
{
    LIST_EACH (member, struct member, link, &store->members)
        member->listed = false;
    for (int slot = 0; slot < STORE_SLOTS; slot++)
        member_take_slot(store->named, slot);
    for (size_t i = 0; reply_item(map, i); i++)
        take_range(store, reply_item(map, i));
    store->is_cluster = map != NULL;

    LIST_EACH (member, struct member, link, &store->members) {
        if (member->slots || member == store->named) {
            member_connection(member);
        } else if (!member->requests && !member->listed) {
            member_free(member);
        } else if (!member->requests) {
            redis_close(member->redis);
            member->redis = NULL;
        }
    }
}

static void end_refresh(struct store *store)
{
    store->asked = NULL;
    if (store->closed)
        return;
    update_problem(store);
    if (store->is_cluster && store->problem[0])
        refresh_within(store, REFRESH_AGAIN_MS);
    defer_announce(&store->refreshed);
}

/* Behind a proxy that hides its shards, the map is refused, and is not needed. */
static bool means_one_server(const struct store *store, const redisReply *refusal)
{
    return store->is_cluster ? strstr(refusal->str, "support disabled") != NULL
                             : !reply_is_error(refusal, "NOPERM ");
}

static void on_map(void *context, const redisReply *reply)
{
    struct store *store = context;
    bool is_refused = reply && reply_is_error(reply, ""), has_ranges = reply_item(reply, 0);
    bool is_single = is_refused && means_one_server(store, reply);
    if (reply)
        store->asked->is_outside = !is_refused && !has_ranges;
    if (is_refused)
        snprintf(store->map_problem, sizeof store->map_problem, "%s", is_single ? "" : reply->str);
    if ((is_single || has_ranges) && !store->closed)
        take_map(store, is_single ? NULL : reply);
    if (!(is_single || has_ranges) || store->map_problem[0])
        refresh_within(store, REFRESH_AGAIN_MS);
    end_refresh(store);
}

static void on_asking_tried(void *context, const redisReply *reply)
{
    struct store *store = context;
    snprintf(store->map_problem, sizeof store->map_problem, "%s",
             reply_is_error(reply, "NOPERM ") ? reply->str : "");
}

/* Without permission for ASKING, all would seem well until the first resharding. */
static void ask_for_map(struct store *store)
{
    request_start(store->asked, NO_SLOT, REDIS_COMMAND(bytes_of("ASKING")), on_asking_tried, store);
    request_start(store->asked, NO_SLOT, REDIS_COMMAND(bytes_of("CLUSTER"), bytes_of("SLOTS")),
                  on_map, store);
}

static void on_probed(void *context, const redisReply *reply)
{
    struct store *store = context;
    if (reply_is_error(reply, "CROSSSLOT ") || reply_is_error(reply, "CLUSTERDOWN ")) {
        ask_for_map(store);
        return;
    }
    store->map_problem[0] = '\0';
    end_refresh(store);
}

/* Each in turn, since one that is cut off from the others has an old map. */
static struct member *member_to_ask(struct store *store)
{
    struct member *chosen = NULL;
    LIST_EACH (member, struct member, link, &store->members)
        if (!chosen && !member->is_outside && member->redis &&
            redis_status(member->redis).connected)
            chosen = member;
    chosen = chosen ? chosen : LIST_FIRST(struct member, link, &store->members);
    list_move_to_end(&store->members, &chosen->link);
    return chosen;
}

/* A single server or a proxy may log, or hang up on, a command of a cluster's. So the first
 * question is a script that does nothing, with keys in two slots, which only a cluster refuses. */
static void refresh(void *context)
{
    struct store *store = context;
    if (store->asked || store->closed)
        return;
    store->asked = member_to_ask(store);
    if (store->is_cluster)
        ask_for_map(store);
    else
        request_start(store->asked, NO_SLOT,
                      REDIS_COMMAND(bytes_of("EVAL"), bytes_of("return 1"), bytes_of("2"),
                                    bytes_of(FLEET_FORMAT ":{a}"), bytes_of(FLEET_FORMAT ":{b}")),
                      on_probed, store);
}

/* Surveys. */

struct survey {
    struct store *store;
    struct deferred deferred;
    struct shard *shards;
    size_t count, unanswered;
    survey_callback *callback;
    void *context;
};

struct trip {
    struct survey *survey;
    struct shard *shard;
    char tag[TAG_SIZE];
};

static void on_trip_over(void *context, const redisReply *reply)
{
    struct trip *trip = context;
    struct survey *survey = trip->survey;
    const char *lost =
        redis_status(member_connection(survey->store->owners[slot_of(trip->tag)])).problem;
    const char *problem = reply_is_error(reply, "") ? reply->str
                          : !reply                  ? (lost ? lost : "it did not answer")
                          : bytes_equal(reply_string(reply), bytes_of(trip->tag))
                              ? ""
                              : "it did not give back what was written";
    snprintf(trip->shard->problem, sizeof trip->shard->problem, "%s", problem);
    free(trip);
    if (--survey->unanswered)
        return;
    survey->callback(survey->context, survey->shards, survey->count);
    free(survey->shards);
    free(survey);
}

static void start_trips(struct deferred *deferred)
{
    struct survey *survey = OWNER(deferred, struct survey, deferred);
    struct store *store = survey->store;
    LIST_EACH (member, struct member, link, &store->members)
        survey->count += member->slots > 0;
    survey->shards = memory_zeroed(survey->count, sizeof *survey->shards);
    LIST_EACH (member, struct member, link, &store->members) {
        if (!member->slots)
            continue;
        struct trip *trip = NEW(struct trip);
        *trip = (struct trip){.survey = survey, .shard = &survey->shards[survey->unanswered++]};
        trip->shard->slots = member->slots;
        member_describe(member, trip->shard->address, sizeof trip->shard->address);
        member_tag(member, trip->tag);
        store_send(store, trip->tag, store->make_check(CHECK_WRITING, trip->tag), on_trip_over,
                   trip);
    }
}

void store_survey(struct store *store, survey_callback *callback, void *context)
{
    struct survey *survey = NEW(struct survey);
    *survey = (struct survey){.store = store, .callback = callback, .context = context};
    defer_until(&store->refreshed, &survey->deferred, start_trips);
    refresh(store);
}

struct store *store_open(const struct fleet_settings *settings, check_maker *make_check)
{
    struct store *store = NEW(struct store);
    store->settings = settings;
    store->make_check = make_check;
    store->holders = 1;
    store->pause = timer_new(on_pause_over, store);
    store->refresh = timer_new(refresh, store);
    snprintf(store->problem, sizeof store->problem, "connecting");
    list_init(&store->members);
    list_init(&store->news);
    list_init(&store->refreshed);
    store->named = member_find_or_add(store, bytes_of(settings->host), settings->port);
    take_map(store, NULL);
    refresh(store);
    return store;
}

void store_close(struct store *store)
{
    store->closed = true;
    defer_announce(&store->news);
    store_release(store);
}

const char *store_problem(const struct store *store)
{
    return store->problem[0] ? store->problem : NULL;
}

uint64_t store_errors(const struct store *store)
{
    return store->errors;
}
