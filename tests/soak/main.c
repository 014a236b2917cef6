/* cupj-soak [REQUESTS]: many clients send mixed requests to a daemon of its own. It fails on a
 * wrong reply, or if the daemon grows once it is warm. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/soak/actions.h"
#include "tests/soak/daemon.h"

enum {
    DEFAULT_REQUESTS = 1000000,
    CLIENTS = 64,
    ROUNDS = 10,
    WARM_UP_ROUNDS = 3,
    SLACK_KIB = 2048,     /* three bytes for each request of a default run */
    SLACK_DESCRIPTORS = 8 /* idle workers come and go */
};

static struct client clients[CLIENTS];
static atomic_size_t sent;
static size_t goal;

static void *run_client(void *client)
{
    while (sent < goal)
        sent += actions_take(client);
    return NULL;
}

/* The clients stay connected between rounds. */
static void run_round(void)
{
    pthread_t threads[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++)
        if (pthread_create(&threads[i], NULL, run_client, &clients[i]) != 0)
            fail("cannot start a thread");
    for (size_t i = 0; i < CLIENTS; i++)
        pthread_join(threads[i], NULL);
}

static void run_rounds(size_t requests)
{
    struct usage warm = {0};
    printf("%10s %10s %12s\n", "requests", "RSS KiB", "descriptors");
    for (size_t round = 1; round <= ROUNDS; round++) {
        goal = requests * round / ROUNDS;
        run_round();
        struct usage now = daemon_usage();
        printf("%10zu %10ld %12ld\n", (size_t)sent, now.resident_kib, now.descriptors);
        fflush(stdout);
        if (round <= WARM_UP_ROUNDS)
            warm = now;
        else if (now.resident_kib > warm.resident_kib + SLACK_KIB ||
                 now.descriptors > warm.descriptors + SLACK_DESCRIPTORS)
            fail("the daemon has grown since it was warm, at %ld KiB and %ld descriptors",
                 warm.resident_kib, warm.descriptors);
    }
}

static void print_stats(void)
{
    cupj_result *result;
    cupj_call(clients->cupj, "stats", NULL, NULL, 0, -1, &result);
    puts(cupj_result_json(result));
    cupj_result_free(result);
}

int main(int argc, char **argv)
{
    char *rest = "";
    long requests = argc > 1 ? strtol(argv[1], &rest, 10) : DEFAULT_REQUESTS;
    if (argc > 2 || *rest || requests <= 0) {
        fputs("usage: cupj-soak [REQUESTS]\n", stderr);
        return 2;
    }
    daemon_start();
    actions_prepare();
    for (unsigned i = 0; i < CLIENTS; i++)
        clients[i] = (struct client){cupj_client_new(DAEMON_SOCKET), .random = i};
    run_rounds((size_t)requests);
    print_stats();
    for (size_t i = 0; i < CLIENTS; i++)
        cupj_client_free(clients[i].cupj);
    daemon_stop();
    puts("Every reply was right, and the daemon did not grow.");
    return 0;
}
