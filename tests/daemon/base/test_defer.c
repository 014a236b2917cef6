#include <string.h>

#include "daemon/base/loop.h"
#include "tests/harness/unit.h"

static struct deferred calls[3];
static char order[8];

static void note(struct deferred *deferred)
{
    order[strlen(order)] = (char)('a' + (deferred - calls));
}

static void note_and_defer_the_first(struct deferred *deferred)
{
    note(deferred);
    defer(&calls[0], note);
}

static const char *run_due(void)
{
    memset(order, 0, sizeof order);
    defer_run_due();
    return order;
}

TEST(calls_run_once_and_in_the_order_in_which_they_became_due)
{
    defer(&calls[2], note);
    defer(&calls[1], note_and_defer_the_first);
    defer(&calls[2], note);
    assert_string_equal(run_due(), "bca");
    assert_string_equal(run_due(), "");
}

TEST(a_call_waits_for_its_event_and_can_be_cancelled_even_after_that)
{
    struct link event;
    list_init(&event);
    for (size_t i = 0; i < COUNT(calls); i++)
        defer_until(&event, &calls[i], note);
    assert_string_equal(run_due(), "");
    defer_cancel(&calls[0]);
    defer_announce(&event);
    defer_cancel(&calls[2]);
    assert_string_equal(run_due(), "b");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_run_once_and_in_the_order_in_which_they_became_due),
        cmocka_unit_test(a_call_waits_for_its_event_and_can_be_cancelled_even_after_that),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
