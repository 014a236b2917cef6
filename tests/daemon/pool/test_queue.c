#include "daemon/pool/queue.h"
#include "tests/harness/unit.h"

static struct queue queue;
static struct ticket tickets[12];

/* Ticket i is of the user and the connection that these name by their i-th digit. */
static void fill(const char *users, const char *connections)
{
    queue_init(&queue);
    for (size_t i = 0; users[i]; i++)
        queue_add(&queue, &tickets[i], (uid_t)users[i], (uint64_t)connections[i]);
}

static void empty(void)
{
    for (size_t i = 0; i < COUNT(tickets); i++)
        queue_remove(&tickets[i]);
    assert_true(list_empty(&queue.all.below) && list_empty(&queue.resuming));
}

/* The index of the ticket that then runs, or -1. */
static ptrdiff_t run_next(void)
{
    struct ticket *ticket = queue_next(&queue);
    if (ticket)
        queue_set(&queue, ticket, TICKET_RUNNING);
    return ticket ? ticket - tickets : -1;
}

static void assert_runs(const char *indexes)
{
    for (; *indexes; indexes++)
        assert_int_equal(run_next(), *indexes - '0');
    assert_int_equal(run_next(), -1);
}

TEST(users_take_turns_and_then_a_users_connections)
{
    fill("111122", "112233");
    assert_runs("042513");
    empty();
}

TEST(a_connection_with_a_parked_job_starts_no_other)
{
    fill("111", "112");
    assert_int_equal(run_next(), 0);
    queue_set(&queue, &tickets[0], TICKET_PARKED);
    assert_true(queue_is_held_up(&queue, '1', '1'));
    assert_false(queue_is_held_up(&queue, '1', '2'));
    assert_runs("2");
    queue_remove(&tickets[0]);
    assert_runs("1");
    empty();
}

TEST(jobs_that_resume_go_first_in_the_order_of_their_answers)
{
    fill("112", "123");
    for (size_t i = 0; i < 2; i++)
        queue_set(&queue, &tickets[i], TICKET_PARKED);
    queue_set(&queue, &tickets[1], TICKET_RESUMING);
    queue_set(&queue, &tickets[0], TICKET_RESUMING);
    assert_runs("102");
    empty();
}

TEST(the_counts_follow_any_sequence_of_changes)
{
    fill("", "");
    for (size_t trial = 0; trial < TRIALS; trial++) {
        size_t index = random_below(COUNT(tickets));
        if (!tickets[index].lane)
            queue_add(&queue, &tickets[index], index % 2, random_below(3));
        else if (random_below(3))
            queue_set(&queue, &tickets[index], TICKET_RUNNING + random_below(3));
        else
            queue_remove(&tickets[index]);

        size_t counts[2][TICKET_STATE_COUNT] = {0};
        for (size_t i = 0; i < COUNT(tickets); i++)
            counts[i % 2][tickets[i].state] += tickets[i].lane != NULL;
        for (uid_t uid = 0; uid < 2; uid++)
            for (enum ticket_state each = 0; each < TICKET_STATE_COUNT; each++)
                assert_int_equal(queue_count(&queue, uid, each), counts[uid][each]);
    }
    empty();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(users_take_turns_and_then_a_users_connections),
        cmocka_unit_test(a_connection_with_a_parked_job_starts_no_other),
        cmocka_unit_test(jobs_that_resume_go_first_in_the_order_of_their_answers),
        cmocka_unit_test(the_counts_follow_any_sequence_of_changes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
