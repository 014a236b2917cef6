#include <string.h>

#include "daemon/build/plan.h"
#include "daemon/server/decode.h"
#include "tests/harness/unit.h"

#define SOURCE "{'data':'__global__ void k() {}'}"

static const struct report toolkit = {.version = 1300,
                                      .linker_version = 1300,
                                      .ptx_version = 900,
                                      .archs = {80, 90},
                                      .arch_count = 2};
static const struct report driver;
static const struct gpus no_gpus = {.problem = "there is no driver"};

static struct arena *arena;
static struct plan plan;
static struct error error;

static int set_up(void **state)
{
    (void)state;
    arena = arena_new();
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    arena_release(arena);
    return 0;
}

static void free_json(void *json)
{
    cJSON_Delete(json);
}

/* Plans a build with these members, which have single quotes for JSON's double ones. */
static bool plan_for(const char *members)
{
    char *line = arena_printf(arena, "{'op':'build','cwd':'/here',%s}", members);
    for (char *quote = line; (quote = strchr(quote, '\''));)
        *quote = '"';
    struct message message;
    struct command *command = arena_zeroed(arena, 1, sizeof *command);
    error = (struct error){0};
    assert_true(message_parse(&message, bytes_of(line), &error));
    arena_own(arena, free_json, message.json);
    plan = (struct plan){.request = &command->build,
                         .resources = {.toolkit = &toolkit, .driver = &driver, .gpus = &no_gpus}};
    if (!decode_command(&message, arena, command, &error))
        return false;
    if (command->build.exact)
        exact_plan(&plan);
    return command->build.exact || plan_make(&plan, &error);
}

static const struct job *first_compile(void)
{
    return plan.targets->compiles[0];
}

TEST(a_lone_source_is_one_compile_for_each_architecture_and_no_link)
{
    assert_true(plan_for("'arch':[80,90],'inputs':[" SOURCE "]"));
    assert_int_equal(plan.target_count, 2);
    assert_false(plan.targets[0].linked || plan.targets[1].linked);
    assert_true(strings_have(&plan.targets[1].compiles[0]->options, "-arch=sm_90"));
    assert_true(kind_of(first_compile())->toolkit_headers);
    assert_string_equal(first_compile()->cwd, "");
}

TEST(two_sources_are_compiled_to_relocatable_code_and_linked)
{
    assert_true(plan_for("'arch':90,'inputs':[" SOURCE "," SOURCE "]"));
    assert_true(plan.targets->linked && !plan.lto);
    assert_true(strings_have(&first_compile()->options, "-rdc=true"));
    struct part parts[2] = {{.type = INPUT_CUBIN}, {.type = INPUT_CUBIN}};
    assert_int_equal(plan_link(&plan, plan.targets, parts, &error)->kind, JOB_LINK);
}

TEST(two_sources_become_one_ptx_through_lto_which_records_the_folder)
{
    assert_true(plan_for("'arch':90,'emit':'ptx','inputs':[" SOURCE "," SOURCE "]"));
    assert_true(plan.lto && first_compile()->output == OUTPUT_LTOIR);
    assert_string_equal(first_compile()->cwd, "/here");
}

TEST(an_exact_build_passes_its_options_on_and_leaves_a_random_folder_out_of_the_key)
{
    assert_true(plan_for("'exact':true,'inputs':[{'name':'/tmp/tmpabcdef/k.cu','data':'',"
                         "'options':['-arch','sm_75','-O3']}]"));
    assert_int_equal(first_compile()->kind, JOB_EXACT_COMPILE);
    assert_int_equal(first_compile()->options.count, 3);
    assert_bytes_equal(job_unkeyed_folder(first_compile()), bytes_of("/tmp/tmpabcdef/"));
}

TEST(what_cannot_be_planned_is_refused_by_its_cause)
{
    static const char *const refusals[][2] = {
        {"'arch':75", "sm_80, sm_90"},
        {"'arch':'native'", "there is no driver"},
        {"'arch':'compute_90'", "virtual"},
        {"'arch':90,'emit':'fatbin'", "nvFatbin"},
        {"'arch':90,'exact':true", "an exact build"},
        {"'arch':90,'emit':'ptx','jit':{'max_registers':32}", "no effect"},
    };
    for (size_t i = 0; i < COUNT(refusals); i++) {
        assert_false(plan_for(arena_printf(arena, "%s,'inputs':[" SOURCE "]", refusals[i][0])));
        assert_non_null(strstr(error.message, refusals[i][1]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lone_source_is_one_compile_for_each_architecture_and_no_link),
        cmocka_unit_test(two_sources_are_compiled_to_relocatable_code_and_linked),
        cmocka_unit_test(two_sources_become_one_ptx_through_lto_which_records_the_folder),
        cmocka_unit_test(
            an_exact_build_passes_its_options_on_and_leaves_a_random_folder_out_of_the_key),
        cmocka_unit_test(what_cannot_be_planned_is_refused_by_its_cause),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
