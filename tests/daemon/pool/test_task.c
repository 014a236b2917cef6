/* The life cycle, on real workers of the toolkit that cupjd would find. There is one slot. */
#include <string.h>

#include "daemon/job/layout.h"
#include "daemon/pool/task.h"
#include "tests/harness/unit.h"

#define PLAIN "__global__ void k() {}"
#define ASKS "#if __has_include(\"absent.h\")\n#endif\n" PLAIN

#define RUN_UNTIL(condition)                                                                       \
    for (defer_run_due(); !(condition);)                                                           \
    uv_run(uv_default_loop(), UV_RUN_ONCE)

struct owner {
    struct task *task;
    unsigned dones;
    enum code code;
};

static const struct tenant user = {.uid = 1};

static const struct config config = {.workers = 1, .job_timeout_ms = 120 * 1000UL};
static struct pool pool;
static struct tasks tasks;
static struct fork_server *server;

static int set_up(void **state)
{
    (void)state;
    struct arena *arena = arena_new();
    server = fork_server_start(layout_usual_root(arena), 8 * GIB, NULL, NULL);
    arena_release(arena);
    pool_init(&pool, &config);
    tasks_init(&tasks, &pool);
    RUN_UNTIL(server->state != FORK_SERVER_LOADING);
    return server->state == FORK_SERVER_READY ? 0 : -1;
}

static int tear_down(void **state)
{
    (void)state;
    pool_close(&pool);
    fork_server_release(server);
    loop_run();
    return uv_loop_close(uv_default_loop());
}

static void on_asked(void *owner)
{
    (void)owner;
}

static void on_done(void *context, struct entry *entry, const struct error *error)
{
    struct owner *owner = context;
    owner->dones++;
    owner->code = entry ? entry->outcome.code : error->code;
}

static struct task *make(struct owner *owner, const char *source)
{
    static const struct task_events events = {.asked = on_asked, .done = on_done};
    struct job *job = job_new(arena_new(), JOB_COMPILE, 1);
    job->parts[0] =
        (struct part){.name = "k.cu", .data = bytes_of(arena_text(job->arena, bytes_of(source)))};
    job->output = OUTPUT_PTX;
    *owner = (struct owner){.task = task_new(&tasks, job, server, &events, owner)};
    arena_release(job->arena);
    return owner->task;
}

static void answer_absent(struct task *task)
{
    task_answer(task, served_add(task->served, task->wanted, &(struct stamp){0}, NULL, NULL,
                                 &(struct error){0}));
}

TEST(a_task_is_done_once_and_may_be_submitted_again)
{
    struct owner owner;
    struct task *task = make(&owner, PLAIN);
    for (unsigned round = 1; round <= 2; round++) {
        task_submit(task, &user, 1);
        assert_int_equal(task->state, TASK_ENCODING);
        RUN_UNTIL(task->state == TASK_DONE);
        assert_true(owner.dones == round && owner.code == CODE_OK);
    }
    task_free(task);
}

TEST(a_parked_task_gives_up_its_slot_and_waits_for_one_to_go_on)
{
    struct owner owners[2];
    struct task *slow = make(&owners[0], ASKS), *other = make(&owners[1], PLAIN);
    task_submit(slow, &user, 1);
    task_submit(other, &user, 2);
    RUN_UNTIL(slow->state == TASK_PARKED);
    assert_int_equal(other->state, TASK_RUNNING);
    answer_absent(slow);
    defer_run_due();
    assert_int_equal(slow->state, TASK_RESUMING);
    RUN_UNTIL(slow->state == TASK_DONE);
    assert_true(owners[0].code == CODE_OK && owners[1].dones == 1);
    task_free(slow);
    task_free(other);
}

TEST(a_task_that_gets_no_answer_ends_at_its_deadline)
{
    struct owner owner;
    struct task *task = make(&owner, ASKS);
    task->timeout_ms = 300;
    task_submit(task, &user, 1);
    RUN_UNTIL(task->state == TASK_DONE);
    assert_int_equal(owner.code, CODE_TIMEOUT);
    task_free(task);
}

TEST(a_task_may_be_freed_in_any_state_and_then_calls_nobody)
{
    static const enum task_state stops[] = {TASK_NEW, TASK_ENCODING, TASK_RUNNING, TASK_PARKED,
                                            TASK_RESUMING};
    for (size_t i = 0; i < COUNT(stops); i++) {
        struct owner owner;
        struct task *task = make(&owner, ASKS);
        if (stops[i] != TASK_NEW)
            task_submit(task, &user, 1);
        if (stops[i] >= TASK_RUNNING)
            RUN_UNTIL(task->state == (stops[i] == TASK_RESUMING ? TASK_PARKED : stops[i]));
        if (stops[i] == TASK_RESUMING)
            answer_absent(task);
        assert_int_equal(task->state, stops[i]);
        task_free(task);
        RUN_UNTIL(list_empty(&tasks.all));
        assert_int_equal(owner.dones, 0);
    }
}

static bool none_left;

static void on_none_left(struct deferred *deferred)
{
    (void)deferred;
    none_left = true;
}

TEST(the_end_waits_for_a_freed_task_that_another_thread_still_has)
{
    static char large[MIB];
    memset(large, ' ', sizeof large - 1);
    struct owner owner;
    struct deferred end = {0};
    task_submit(make(&owner, large), &user, 1);
    task_free(owner.task);
    tasks_await_none(&tasks, &end, on_none_left);
    defer_run_due();
    assert_false(none_left);
    RUN_UNTIL(none_left);
    assert_int_equal(owner.dones, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_task_is_done_once_and_may_be_submitted_again),
        cmocka_unit_test(a_parked_task_gives_up_its_slot_and_waits_for_one_to_go_on),
        cmocka_unit_test(a_task_that_gets_no_answer_ends_at_its_deadline),
        cmocka_unit_test(a_task_may_be_freed_in_any_state_and_then_calls_nobody),
        cmocka_unit_test(the_end_waits_for_a_freed_task_that_another_thread_still_has),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
