#include "daemon/worker/shows.h"

#include "util/random_name.h"

bool outcome_shows(const struct outcome *outcome, struct bytes text)
{
    bool found = code_shows(outcome->image, text);
    for (size_t i = 0; i < outcome->named_count && !found; i++)
        found = code_shows(outcome->named[i].data, text);
    return found;
}
