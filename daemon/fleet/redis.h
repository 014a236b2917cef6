/* The connection to one Redis or Valkey server, through hiredis on the daemon's loop.
 *
 * The server is never needed. One that lets a command wait is dropped, and until it is back and has
 * answered its checks in time, commands are refused at once. */
#pragma once

#include "daemon/base/loop.h"
#include "daemon/fleet/settings.h"

struct redis;

/* `reply` is NULL if the connection failed. */
typedef void redis_callback(void *context, const redisReply *reply);

/* Commands that show what a server is good for. */
enum check {
    CHECK_READING, /* a server that refuses this is not used */
    CHECK_WRITING  /* one that refuses only this is still read, and is tried until it passes */
};

struct redis_owner {
    struct buffer (*make_check)(void *context, enum check check);
    loop_callback *changed; /* the status has */
};

struct redis_status {
    bool is_new; /* it is connecting, and no try has failed */
    bool connected;
    const char *problem; /* why it is not, or else what the server refuses; NULL if all is well */
};

struct redis *redis_open(const struct fleet_settings *settings, const char *host, int port,
                         const struct redis_owner *owner, void *context);
/* The owner hears no more. The loop runs on until the commands that were sent are answered, or
 * late. Takes NULL. */
void redis_close(struct redis *redis);
struct redis_status redis_status(const struct redis *redis);

#define REDIS_COMMAND(...)                                                                         \
    redis_command((const struct bytes[]){__VA_ARGS__}, COUNT(((struct bytes[]){__VA_ARGS__})))
struct buffer redis_command(const struct bytes *words, size_t count);

/* False, and no callback follows, if it is not connected or is far behind. `callback` may be NULL.
 */
bool redis_send(struct redis *redis, struct bytes command, redis_callback *callback, void *context);
/* The server has refused a command. That is its problem until it passes its check again. */
void redis_note_refusal(struct redis *redis, const char *refusal);

/* These take NULL. */

/* Whether it is an error that begins with `words`. */
bool reply_is_error(const redisReply *reply, const char *words);
bool reply_is_number(const redisReply *reply, long long number);
/* Whether a cluster's server says that the command's keys are elsewhere, or on their way. */
bool reply_is_redirect(const redisReply *reply);
/* No data unless it is a string. */
struct bytes reply_string(const redisReply *reply);
/* NULL unless it is an array that has so many. */
const redisReply *reply_item(const redisReply *reply, size_t index);

/* A thousand nodes that lost the store together must not come back together. */
uint64_t jittered(uint64_t milliseconds);
