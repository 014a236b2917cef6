#include "daemon/worker/shows.h"

#include "proto/shows.h"

bool outcome_shows(const struct outcome *outcome, struct bytes text)
{
    bool found = false;
    for (size_t i = 0; i < OUTPUT_COUNT && !found; i++)
        found = code_shows(outcome->outputs[i], text);
    for (size_t i = 0; i < outcome->named_count && !found; i++)
        found = code_shows(outcome->named[i].data, text);
    return found;
}
