#include "daemon/files/client.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "proto/message.h"

static const struct error unreachable = {
    CODE_BAD_REQUEST, "the request offered files, but its client did not answer for them",
    "keep the connection open for writing until the reply, or leave out a build's \"files\""};
static const struct error too_late = {CODE_TIMEOUT,
                                      "the wait for the client's files: over the limit job_timeout",
                                      "look for a client that is stopped, or whose disk hangs"};
static const struct error too_long = {CODE_TIMEOUT,
                                      "the client's own run: over the limit job_timeout",
                                      "raise cupjd's --job-timeout if such results are to be kept"};

static void answer_all_absent(struct deferred *deferred)
{
    struct ask *ask = OWNER(deferred, struct ask, deferred);
    struct stamp *stamps = memory_zeroed(ask->count, sizeof *stamps);
    ask_cancel(ask);
    ask->answered(ask, &(struct answer){.count = ask->count, .stamps = stamps});
    free(stamps);
}

static void report_failure(struct deferred *deferred)
{
    struct ask *ask = OWNER(deferred, struct ask, deferred);
    ask_cancel(ask);
    ask->answered(ask, NULL);
}

static void fail(struct ask *ask, const struct error *failure)
{
    list_remove(&ask->link);
    ask->failure = failure;
    defer(&ask->deferred, report_failure);
}

static void on_deadline(void *context)
{
    struct client *client = context;
    LIST_EACH (ask, struct ask, link, &client->asks) {
        if (ask->untimed)
            continue;
        uint64_t waited = loop_now() - ask->sent_at;
        if (waited < client->patience_ms) {
            timer_start(client->deadline, client->patience_ms - waited);
            return;
        }
        fail(ask, ask->want == WANT_RUN ? &too_long : &too_late);
    }
}

/* Opens the ask's message in `writer`. False if there is nobody to send it to. */
static bool begin(struct ask *ask, const struct origin *origin, enum want want,
                  struct writer *writer)
{
    static word_list want_words = {"stamps", "contents", "run", "results", NULL};
    struct client *client = origin->client;
    assert(!ask->pending);
    ask->pending = true;
    ask->want = want;
    ask->sent_at = loop_now();
    list_init(&ask->link);
    if (!origin->serves && want != WANT_RESULTS) {
        defer(&ask->deferred, answer_all_absent);
        return false;
    }
    if (client->unreachable) {
        fail(ask, &unreachable);
        return false;
    }
    ask->number = ++client->last_ask;
    list_append(&client->asks, &ask->link);
    if (!client->deadline)
        client->deadline = timer_new(on_deadline, client);
    if (!timer_running(client->deadline))
        timer_start(client->deadline, client->patience_ms);

    writer_open(writer, NULL, '{');
    writer_json(writer, "id", bytes_of(origin->id));
    writer_number(writer, "ask", ask->number);
    writer_text(writer, "want", want_words[want]);
    return true;
}

void ask_send(struct ask *ask, const struct origin *origin, struct bytes paths, size_t count,
              bool contents)
{
    struct writer writer = {0};
    ask->count = count;
    if (!begin(ask, origin, contents ? WANT_CONTENTS : WANT_STAMPS, &writer))
        return;
    if (ask->guesses)
        writer_number(&writer, "needed", count - ask->guesses);
    if (memmem(paths.data, paths.size, "/", sizeof "/"))
        writer_bool(&writer, "folders", true);
    writer_blob(&writer, "paths", paths);
    origin->client->send(origin->client, writer_finish(&writer));
}

void ask_to_run(struct ask *ask, const struct origin *origin)
{
    struct writer writer = {0};
    assert(origin->serves);
    if (begin(ask, origin, WANT_RUN, &writer))
        origin->client->send(origin->client, writer_finish(&writer));
}

void ask_for_seed(struct ask *ask, const struct origin *origin, const struct digest *name)
{
    struct writer writer = {0};
    if (!begin(ask, origin, WANT_RESULTS, &writer))
        return;
    writer_blob(&writer, "name", (struct bytes){(const char *)name, sizeof *name});
    origin->client->send(origin->client, writer_finish(&writer));
}

void ask_cancel(struct ask *ask)
{
    if (ask->pending)
        list_remove(&ask->link);
    ask->pending = false;
    defer_cancel(&ask->deferred);
}

uint64_t ask_waited_ms(const struct ask *ask)
{
    return ask->pending ? loop_now() - ask->sent_at : 0;
}

static bool fits(const struct ask *ask, const struct answer *answer)
{
    if (ask->want == WANT_RESULTS || answer->has_results)
        return ask->want == WANT_RESULTS && answer->has_results;
    if (ask->want == WANT_RUN || answer->progress)
        return ask->want == WANT_RUN && answer->progress;
    for (size_t i = 0; ask->want == WANT_CONTENTS && !answer->contents && i < answer->count; i++)
        if (answer->stamps[i].kind == STAMP_FILE)
            return false;
    return answer->count == ask->count;
}

void client_send_result(const struct origin *origin, const struct entry *entry)
{
    struct buffer result = {0};
    buffer_add(&result, &entry->name, sizeof entry->name);
    buffer_add_bytes(&result, entry->body);
    result = memory_take(&result);
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_json(&writer, "id", bytes_of(origin->id));
    writer_blob(&writer, "result", buffer_bytes(&result));
    origin->client->send(origin->client, writer_finish(&writer));
    buffer_free(&result);
}

bool client_answer(struct client *client, const struct answer *answer)
{
    LIST_EACH (ask, struct ask, link, &client->asks) {
        if (ask->number != answer->number)
            continue;
        if (!fits(ask, answer))
            return false;
        if (!answer->progress || answer->progress->state != PROGRESS_RUNNING)
            ask_cancel(ask);
        ask->answered(ask, answer);
        break;
    }
    return true;
}

void client_give_up(struct client *client)
{
    client->unreachable = true;
    LIST_EACH (ask, struct ask, link, &client->asks)
        fail(ask, &unreachable);
}

void client_clear(struct client *client)
{
    assert(list_empty(&client->asks));
    timer_free(client->deadline);
}
