/* The fleet's store: one server, or a cluster of them.
 *
 * A cluster divides its keys into slots, and a shard is a server that has some. One server is taken
 * for a shard that has them all, until it says otherwise. So there is no flag for a cluster, and a
 * command finds its way even where the map of the slots is old or cannot be had. */
#pragma once

#include "daemon/fleet/fleet.h"
#include "daemon/fleet/redis.h"

/* Every key begins with this. The 1 is the format's version. */
#define FLEET_FORMAT "cupj:1"
/* A week. */
#define KEPT_SECONDS "604800"

struct store;

/* A check whose keys have `tag` in braces. That of writing replies with the tag, as it has read it
 * back. */
typedef struct buffer check_maker(enum check check, const char *tag);

struct store *store_open(const struct fleet_settings *settings, check_maker *make_check);
/* The loop runs on until the commands that were sent are answered, or late. */
void store_close(struct store *store);
/* The first that any shard has, or NULL. */
const char *store_problem(const struct store *store);
/* How many commands were refused, or had no reply. */
uint64_t store_errors(const struct store *store);

/* Takes `command`, and sends it to the shard that has `key`. It waits only for a shard's first
 * connection, and for a slot that is being moved. `callback` may be NULL. */
void store_send(struct store *store, const char *key, struct buffer command,
                redis_callback *callback, void *context);

/* Asks which shards there are now, and makes a round trip to each. */
void store_survey(struct store *store, survey_callback *callback, void *context);
