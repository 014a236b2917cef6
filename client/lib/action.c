#include "client/lib/action.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/base/clock.h"
#include "client/lib/result.h"
#include "proto/message.h"
#include "util/text.h"

#define DEFAULT_LEASE_MS 60000

/* To the daemon, a condition is a path. Where it holds, something without a content is there. */
static const struct stamp holds = {.kind = STAMP_UNREADABLE}, fails = {.kind = STAMP_ABSENT};

static struct stamp test_condition(void *context, struct stamper *stamper, const char *condition)
{
    (void)stamper;
    const cupj_action *action = context;
    return action->test && action->test(action->test_context, condition) ? holds : fails;
}

static bool has_failed(const cupj_action *action)
{
    return action->error.code != CODE_OK;
}

static cupj_status status_of(const cupj_action *action)
{
    return action ? (cupj_status)action->error.code : CUPJ_NO_MEMORY;
}

/* Whether a call should go on: nothing has failed, it is in its turn, and it has its arguments. */
static bool accepts(cupj_action *action, const char *function, unsigned state, bool complete)
{
    if (!action || has_failed(action))
        return false;
    if (action->state != state)
        return error_set(&action->error, CODE_BAD_REQUEST, "%s() was called out of turn", function);
    return complete || error_set(&action->error, CODE_BAD_REQUEST, "%s() was given NULL", function);
}

static void start_clocks(cupj_action *action)
{
    action->began_ms = clock_ms();
    action->began_children_ms = clock_children_ms();
    action->began_process_ms = clock_process_ms();
}

cupj_action *cupj_action_new(cupj_client *client, const char *kind, const char *name)
{
    cupj_action *action = calloc(1, sizeof *action);
    if (!action)
        return NULL;
    action->client = client;
    action->source = bytes_of("");
    action->lease_ms = DEFAULT_LEASE_MS;
    action->prober = (struct prober){test_condition, action};
    start_clocks(action);
    if (kind && kind_name_is_valid(kind))
        snprintf(action->kind, sizeof action->kind, "%s", kind);
    else
        error_set(&action->error, CODE_BAD_REQUEST, "a kind must be %s", KIND_NAME_RULE);
    request_add(&action->request, ITEM_OP, "", bytes_of("program"));
    request_add(&action->request, ITEM_BLOB, "program", bytes_of(action->kind));
    request_add(&action->request, ITEM_TRUE, "raw", bytes_of(""));
    if (name)
        request_add(&action->request, ITEM_BLOB, "name",
                    (struct bytes){name, strnlen(name, LIMIT_TEXT_BYTES)});
    return action;
}

void cupj_action_add_key(cupj_action *action, const void *data, size_t size)
{
    if (!accepts(action, __func__, ACTION_NEW, data || !size))
        return;
    if (size > LIMIT_REQUEST_BYTES || action->key.size + size > LIMIT_REQUEST_BYTES)
        error_limit(&action->error, CODE_TOO_LARGE, "the key", LIMIT_REQUEST_BYTES);
    else
        buffer_add_sized(&action->key, (struct bytes){data, size});
}

void cupj_action_set_test(cupj_action *action, cupj_test *test, void *context)
{
    if (accepts(action, __func__, ACTION_NEW, true)) {
        action->test = test;
        action->test_context = context;
    }
}

void cupj_action_set_lease(cupj_action *action, int milliseconds)
{
    if (accepts(action, __func__, ACTION_NEW, true))
        action->lease_ms = milliseconds > 0 ? milliseconds : 0;
}

/* A compiler such as XLA works on other threads. They may have other work too, so they count as
 * one core at most. */
static double cpu_ms_so_far(const cupj_action *action)
{
    double own = clock_process_ms() - action->began_process_ms;
    double wall = (double)(clock_ms() - action->began_ms);
    double used = (own < wall ? own : wall) + action->other_ms + clock_children_ms() -
                  action->began_children_ms;
    return used > 0 ? used : 0; /* after fork(), the clocks start anew */
}

static void take_reply(cupj_action *action)
{
    const cupj_result *result = action->result;
    if (cupj_result_status(result) != CUPJ_OK && !has_failed(action))
        error_set(&action->error, (enum code)cupj_result_status(result), "%s%s",
                  cupj_result_is_reply(result) ? "the daemon says: " : "",
                  cupj_result_message(result));
    action->state = ACTION_ENDED;
}

/* `only` is "look_only", "store_only" or NULL. Afterwards the action leads, or has a result. */
static void send_request(cupj_action *action, const char *only, int timeout_ms)
{
    action->request.items.size = action->request_size;
    if (only)
        request_add(&action->request, ITEM_TRUE, only, bytes_of(""));
    cupj_result_free(action->result);
    action->result = NULL;
    action->sent = &action->request;
    action->call = call_new(action->client, &action->sent, &action->result, 1, timeout_ms,
                            &action->call_error);
    action->call.prober = &action->prober;
    action->leads = call_run(&action->call);
}

static void begin_making(cupj_action *action)
{
    action->state = ACTION_MAKING;
    start_clocks(action);
}

cupj_status cupj_action_lookup(cupj_action *action, int timeout_ms)
{
    if (!accepts(action, __func__, ACTION_NEW, true))
        return status_of(action);
    char lease[16];
    snprintf(lease, sizeof lease, "%d", action->lease_ms);
    if (action->lease_ms)
        request_add(&action->request, ITEM_NUMBER, "lease_ms", bytes_of(lease));
    request_add(&action->request, ITEM_BLOB, "command", buffer_bytes(&action->key));
    request_add(&action->request, ITEM_BLOB, "source", action->source);
    action->request.items.failed |= action->key.failed;
    action->request_size = action->request.items.size;
    buffer_free(&action->key);

    send_request(action, action->lease_ms ? NULL : "look_only", timeout_ms);
    int tier = word_find(tier_words, cupj_result_cache(action->result));
    bool is_answered = !action->leads && cupj_result_status(action->result) == CUPJ_OK;
    if (action->leads || (is_answered && tier == TIER_MISS && !action->lease_ms)) {
        begin_making(action);
        return CUPJ_MISS;
    }
    take_reply(action);
    if (is_answered && (tier < 0 || tier == TIER_MISS))
        error_nonsense(&action->error, "a reply that names no tier");
    if (!has_failed(action))
        action->state = ACTION_FOUND;
    action->saved_ms = cupj_result_cpu_ms(action->result) - cpu_ms_so_far(action);
    return status_of(action);
}

void cupj_action_reject(cupj_action *action)
{
    if (accepts(action, __func__, ACTION_FOUND, true))
        begin_making(action);
}

const char *cupj_action_output_name(const cupj_action *action, size_t index)
{
    return action ? result_output_name(action->result, index) : NULL;
}

const void *cupj_action_output(const cupj_action *action, const char *name, size_t *size)
{
    return cupj_result_output(action ? action->result : NULL, name, size);
}

void cupj_action_add_output(cupj_action *action, const char *name, const void *data, size_t size)
{
    if (!accepts(action, __func__, ACTION_MAKING, name && (data || !size)))
        return;
    if (!utf8_valid(bytes_of(name)))
        error_set(&action->error, CODE_BAD_REQUEST, "the output's name %s is not UTF-8", name);
    else if (size > LIMIT_RESULT_BYTES || action->outputs.items.size + size > LIMIT_RESULT_BYTES)
        error_limit(&action->error, CODE_TOO_LARGE, "the outputs", LIMIT_RESULT_BYTES);
    else
        request_add(&action->outputs, ITEM_BLOB, name, (struct bytes){data, size});
}

void cupj_action_add_condition(cupj_action *action, const char *condition)
{
    if (accepts(action, __func__, ACTION_MAKING, condition)) {
        buffer_add_string(&action->paths, condition);
        buffer_add(&action->stamps, &holds, sizeof holds);
    }
}

static struct writer begin_progress(const cupj_action *action, enum progress_state state)
{
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_text(&writer, "op", "progress");
    writer_number(&writer, "ask", action->call.attempt.run_ask);
    writer_text(&writer, "state", progress_words[state]);
    return writer;
}

/* On failure the action no longer leads. */
static bool send_progress(cupj_action *action, struct writer *writer)
{
    action->leads = call_send(&action->call, writer_finish(writer));
    if (!action->leads)
        call_hang_up(&action->call);
    return action->leads;
}

void cupj_action_renew(cupj_action *action)
{
    if (action && action->leads) {
        struct writer writer = begin_progress(action, PROGRESS_RUNNING);
        send_progress(action, &writer);
    }
}

void cupj_action_abandon(cupj_action *action, const char *reason)
{
    if (!action || action->state == ACTION_ENDED || action->state == ACTION_ABANDONED)
        return;
    if (!has_failed(action))
        error_set(&action->error, CODE_CANCELLED, "%s", reason ? reason : "it was abandoned");
    action->state = ACTION_ENDED;
    if (action->leads) {
        struct writer writer = begin_progress(action, PROGRESS_NOT_KEPT);
        writer_text(&writer, "reason", action->error.message);
        if (send_progress(action, &writer))
            action->state = ACTION_ABANDONED;
        action->leads = false;
    }
}

/* Ends the call that the action leads, and leaves its result. */
static void send_outputs(cupj_action *action)
{
    struct writer writer = begin_progress(action, PROGRESS_DONE);
    writer_number(&writer, "wall_us", (uint64_t)(clock_ms() - action->began_ms) * 1000);
    writer_number(&writer, "cpu_us", (uint64_t)(1000 * cpu_ms_so_far(action)));
    writer_bool(&writer, "tied", action->tied);
    writer_blob(&writer, "paths", buffer_bytes(&action->paths));
    writer_blob(&writer, "stamps", buffer_bytes(&action->stamps));
    writer_open(&writer, "outputs", '{');
    struct item item;
    for (struct reader items = request_items(&action->outputs); item_next(&items, &item);)
        writer_blob(&writer, item.key, item.value);
    writer_close(&writer, '}');
    if (send_progress(action, &writer))
        call_resume(&action->call, -1);
    else
        action->result = result_from_error(&action->call_error);
    action->leads = false;
}

/* The daemon has ended the flight at its --job-timeout, or has restarted. */
static bool has_lost_its_flight(const cupj_action *action)
{
    cupj_status status = cupj_result_status(action->result);
    return status == CUPJ_TIMEOUT || status == CUPJ_UNAVAILABLE;
}

cupj_status cupj_action_store(cupj_action *action)
{
    if (accepts(action, __func__, ACTION_MAKING, true) &&
        (action->outputs.items.failed || action->paths.failed || action->stamps.failed))
        error_no_memory(&action->error);
    if (!action || has_failed(action)) {
        cupj_action_abandon(action, NULL);
        return status_of(action);
    }
    bool led = action->leads;
    if (led)
        send_outputs(action);
    if (!led || has_lost_its_flight(action))
        send_request(action, "store_only", -1);
    if (action->leads)
        send_outputs(action);
    take_reply(action);
    return status_of(action);
}

const char *cupj_action_cache(const cupj_action *action)
{
    return action && action->state == ACTION_FOUND ? cupj_result_cache(action->result) : "miss";
}

const char *cupj_action_message(const cupj_action *action)
{
    return action ? action->error.message : "out of memory";
}

struct use action_use(const cupj_action *action)
{
    if (action->state == ACTION_FOUND)
        return (struct use){action->kind, cupj_action_cache(action), .saved_ms = action->saved_ms};
    if (has_failed(action))
        return (struct use){action->kind, .not_kept = action->error.message};
    return (struct use){action->kind,
                        .not_kept = action->state == ACTION_ENDED ? NULL : "it was not stored"};
}

void cupj_action_free(cupj_action *action)
{
    if (!action)
        return;
    /* Hanging up at once could overtake the last message, and only one who waits would go on. */
    if (action->state == ACTION_ABANDONED && connection_is_ours(action->call.attempt.connection))
        call_resume(&action->call, 2 * TICK_MS);
    call_hang_up(&action->call);
    bool only_looked = action->state == ACTION_MAKING && !action->lease_ms && !has_failed(action);
    bool counts = action->state != ACTION_NEW && !only_looked && *action->kind;
    struct use use = action_use(action);
    if (counts && !action->is_untallied)
        tally_count(&use);
    struct buffer *buffers[] = {&action->key, &action->request.items, &action->outputs.items,
                                &action->paths, &action->stamps};
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffer_free(buffers[i]);
    cupj_result_free(action->result);
    free(action);
}
