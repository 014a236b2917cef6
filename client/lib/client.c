#include "client/lib/client.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/base/clock.h"
#include "client/base/tally.h"

#define DEFAULT_PATIENCE_MS 30000

const char *cupj_version(void)
{
    return CUPJ_VERSION;
}

cupj_client *cupj_client_new(const char *socket)
{
    if (!socket || !socket[0])
        socket = secure_getenv("CUPJ_SOCKET");
    cupj_client *client = calloc(1, sizeof *client);
    if (!client)
        return NULL;
    client->patience_ms = DEFAULT_PATIENCE_MS;
    const char *record = secure_getenv("CUPJ_RECORD");
    if ((socket && socket[0] && !(client->named = strdup(socket))) ||
        (record && record[0] && !(client->record = strdup(record)))) {
        cupj_client_free(client);
        return NULL;
    }
    return client;
}

void cupj_client_free(cupj_client *client)
{
    if (!client)
        return;
    for (size_t i = 0; i < IDLE_CONNECTIONS; i++)
        connection_free(client->idle[i]);
    nvrtc_names_free(&client->toolkits);
    free(client->named);
    free(client->record);
    free(client);
}

void cupj_client_set_patience(cupj_client *client, int milliseconds)
{
    if (client)
        client->patience_ms = milliseconds > 0 ? milliseconds : INT_MAX;
}

void cupj_client_set_backoff(cupj_client *client, int milliseconds)
{
    if (client)
        client->backoff_ms = milliseconds;
}

/* So that it is one word, a hang is its time in milliseconds, and then this many bits of its mark.
 */
#define MARK_BITS 20

static uint64_t mark_of(const cupj_client *client)
{
    uint64_t socket = bytes_checksum(bytes_of(client->named ? client->named : ""));
    return (socket + (uint64_t)client->patience_ms) % (1U << MARK_BITS);
}

void client_note_hang(cupj_client *client)
{
    struct tally *tally = client->backoff_ms > 0 ? tally_open() : NULL;
    client->last_hang = (uint64_t)clock_ms() << MARK_BITS | mark_of(client);
    if (tally)
        tally->last_hang = client->last_hang;
}

static bool is_recent(const cupj_client *client, uint64_t hang)
{
    return hang && hang % (1U << MARK_BITS) == mark_of(client) &&
           clock_ms() - (int64_t)(hang >> MARK_BITS) < client->backoff_ms;
}

bool client_is_backing_off(const cupj_client *client)
{
    if (client->backoff_ms <= 0)
        return false;
    const struct tally *tally = tally_open();
    return is_recent(client, client->last_hang) || (tally && is_recent(client, tally->last_hang));
}

size_t cupj_client_socket(const cupj_client *client, char *path, size_t size)
{
    if (client && client->on_private)
        return cupj_private_socket(path, size);
    const char *whole = !client ? "" : client->named ? client->named : SYSTEM_SOCKET;
    return (size_t)snprintf(path, size, "%s", whole);
}

struct connection *client_take(cupj_client *client)
{
    for (size_t i = 0; i < IDLE_CONNECTIONS; i++) {
        struct connection *connection =
            client->idle[i] ? atomic_exchange(&client->idle[i], NULL) : NULL;
        if (connection && connection_is_ours(connection))
            return connection;
        connection_free(connection);
    }
    return NULL;
}

void client_keep(cupj_client *client, struct connection *connection)
{
    for (size_t i = 0; i < IDLE_CONNECTIONS && connection_is_idle(connection); i++) {
        struct connection *empty = NULL;
        if (atomic_compare_exchange_strong(&client->idle[i], &empty, connection))
            return;
    }
    connection_free(connection);
}
