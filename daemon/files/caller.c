#include "daemon/files/caller.h"

#include <stdlib.h>

#include "proto/writer.h"

static void answer_all_absent(struct ask *ask)
{
    struct stamp *stamps = memory_zeroed(ask->count, sizeof *stamps);
    ask->answered(ask, &(struct answer){.count = ask->count, .stamps = stamps});
    free(stamps);
}

void ask_send(struct ask *ask, const struct origin *origin, struct bytes paths, size_t count,
              bool contents)
{
    struct caller *caller = origin->caller;
    ask->count = count;
    ask->contents = contents;
    if (!origin->serves) {
        answer_all_absent(ask);
        return;
    }
    if (caller->mute) {
        ask->answered(ask, NULL);
        return;
    }
    ask->number = ++caller->last_ask;
    ask->pending = true;
    list_append(&caller->asks, &ask->link);

    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_json(&writer, "id", bytes_of(origin->id));
    writer_number(&writer, "ask", ask->number);
    writer_text(&writer, "want", contents ? "contents" : "stamps");
    writer_blob(&writer, "paths", paths);
    caller->send(caller, writer_finish(&writer));
}

void ask_cancel(struct ask *ask)
{
    if (ask->pending)
        list_remove(&ask->link);
    ask->pending = false;
}

static bool fits(const struct ask *ask, const struct answer *answer)
{
    for (size_t i = 0; ask->contents && !answer->contents && i < answer->count; i++)
        if (answer->stamps[i].kind == STAMP_FILE)
            return false;
    return answer->count == ask->count;
}

bool caller_answer(struct caller *caller, const struct answer *answer)
{
    LIST_EACH (ask, struct ask, link, &caller->asks) {
        if (ask->number != answer->number)
            continue;
        if (!fits(ask, answer))
            return false;
        ask_cancel(ask);
        ask->answered(ask, answer);
        break;
    }
    return true;
}

void caller_mute(struct caller *caller)
{
    caller->mute = true;
    for (struct ask *ask; (ask = LIST_FIRST(struct ask, link, &caller->asks));) {
        ask_cancel(ask);
        ask->answered(ask, NULL);
    }
}
