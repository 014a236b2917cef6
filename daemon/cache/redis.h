/* The connection to the fleet's store, through hiredis on the daemon's loop.
 *
 * The store is never needed. One that lets a command wait is dropped, and until it is back and has
 * answered its checks in time, commands are refused at once. */
#pragma once

#include <hiredis/hiredis.h>

#include "daemon/base/config.h"
#include "proto/protocol.h"

/* The --remote flags, read and checked. */
struct fleet_settings {
    const char *user; /* or "" */
    const char *host;
    int port;
    const char *database; /* its number, or NULL for database 0 */
    bool tls;
    const char *ca; /* or NULL */
    struct bytes secret, password;
};

bool fleet_settings_read(struct fleet_settings *settings, const struct config *config,
                         struct error *error);

struct redis;

/* `reply` is NULL if the store failed, or answered with an error. */
typedef void redis_callback(void *context, const redisReply *reply);

/* Commands that show what the store is good for. Each is a list of words that ends with NULL. */
struct redis_checks {
    /* A store that refuses this is not used. */
    const char *const *reading;
    /* One that refuses only this is still read. After any refusal it is tried until it passes. */
    const char *const *writing;
};

struct redis_status {
    bool connected;
    const char *problem; /* why it is not, or else what the store refuses; NULL if all is well */
    uint64_t errors;     /* how many commands have failed */
};

/* Fails only for settings that cannot work. */
struct redis *redis_open(const struct fleet_settings *settings, const struct redis_checks *checks,
                         struct error *error);
/* The loop runs on until the commands that were sent are answered, or late. */
void redis_close(struct redis *redis);
struct redis_status redis_status(const struct redis *redis);

/* False, and no callback follows, if it is not connected or is far behind. `callback` may be NULL.
 */
bool redis_send(struct redis *redis, const struct bytes *words, size_t count,
                redis_callback *callback, void *context);
