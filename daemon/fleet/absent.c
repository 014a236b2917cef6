/* The fleet tier of a build without hiredis: it cannot be opened, so the rest is never called on
 * one. */
#include <stdlib.h>

#include "daemon/fleet/fleet.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct fleet *fleet_open(const struct config *config, struct error *error)
{
    error_set(error, CODE_BAD_REQUEST,
              "--remote needs hiredis, and this cupjd was built without it");
    return NULL;
}

void fleet_close(struct fleet *fleet)
{
}

void fleet_release(struct lease *lease, bool uploading)
{
}

struct fleet_status fleet_status(const struct fleet *fleet)
{
    abort();
}

void fleet_survey(struct fleet *fleet, survey_callback *callback, void *context)
{
    abort();
}

void fleet_get(struct fleet *fleet, struct fetch *fetch)
{
    abort();
}

void fleet_put(struct fleet *fleet, struct entry *entry)
{
    abort();
}

struct lease *fleet_claim(struct fleet *fleet, const struct digest *key, size_t offered,
                          struct claimant *claimant)
{
    abort();
}
