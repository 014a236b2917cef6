/* The connection to the fleet's store, through hiredis on the daemon's loop.
 *
 * The store is never needed. One that lets a command wait is dropped, and until it is back and has
 * answered a ping in time, commands are refused at once. */
#pragma once

#include <hiredis/hiredis.h>

#include "daemon/fleet/settings.h"

struct redis;

/* `reply` is NULL if the store failed, or answered with an error. */
typedef void redis_callback(void *context, const redisReply *reply);

/* Fails only for settings that cannot work.  */
struct redis *redis_open(const struct fleet_settings *settings, struct error *error);
/* The loop runs on until the commands that were sent are answered, or late. */
void redis_close(struct redis *redis);
/* Why it is not connected, or NULL. */
const char *redis_problem(const struct redis *redis);
/* How many commands have failed, and the store's words for the last that it refused. */
uint64_t redis_errors(const struct redis *redis);
const char *redis_refusal(const struct redis *redis);

/* False, and no callback follows, if it is not connected or is far behind. `callback` may be NULL.
 */
bool redis_send(struct redis *redis, const struct bytes *words, size_t count,
                redis_callback *callback, void *context);
