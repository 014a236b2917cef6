#include "proto/arch.h"
#include "tests/harness/unit.h"

static struct arch parsed(const char *text)
{
    struct arch arch;
    assert_true(arch_parse(text, &arch));
    return arch;
}

static struct arch random_arch(void)
{
    return (struct arch){.number = 10 + (unsigned)random_below(190),
                         .suffix = RANDOM_ITEM("af"), /* or the final NUL, for none */
                         .virtual = random_below(2)};
}

TEST(every_spelling_has_one_name)
{
    const char *spellings[][2] = {{"90", "sm_90"},        {"9.0", "sm_90"},
                                  {"sm90", "sm_90"},      {"SM_90", "sm_90"},
                                  {"9.0a", "sm_90a"},     {"12.0", "sm_120"},
                                  {"sm_100F", "sm_100f"}, {"compute90", "compute_90"}};
    for (size_t i = 0; i < COUNT(spellings); i++) {
        struct arch_name name = arch_name(parsed(spellings[i][0]));
        assert_string_equal(name.text, spellings[i][1]);
    }
}

TEST(nonsense_is_refused_and_leaves_the_output_alone)
{
    const char *nonsense[] = {"",     "sm_",   "9",      "9.",      "sm_90x",
                              "9.00", "-90",   "hopper", "sm_90aa", "sm_4294967386",
                              "0.0a", "sm_09", "090"};
    for (size_t i = 0; i < COUNT(nonsense); i++) {
        struct arch arch = {.number = 1};
        assert_false(arch_parse(nonsense[i], &arch));
        assert_int_equal(arch.number, 1);
    }
}

TEST(any_name_parses_back)
{
    for (int trial = 0; trial < TRIALS; trial++) {
        struct arch arch = random_arch();
        struct arch_name name = arch_name(arch);
        assert_true(arch_equal(parsed(name.text), arch));
    }
}

TEST(code_serves_its_own_chip_and_never_an_older_one)
{
    for (int trial = 0; trial < TRIALS; trial++) {
        struct arch arch = random_arch();
        assert_true(arch_serves(arch, arch.number));
        assert_false(arch_serves(arch, (unsigned)random_below(arch.number)));
    }
}

TEST(only_plain_ptx_serves_a_later_generation)
{
    assert_true(arch_serves(parsed("compute_80"), 90));
    assert_true(arch_serves(parsed("sm_80"), 86));
    assert_true(arch_serves(parsed("sm_100f"), 103));
    assert_false(arch_serves(parsed("sm_80"), 90));
    assert_false(arch_serves(parsed("sm_100a"), 103));
    assert_false(arch_serves(parsed("compute_90a"), 100));
    assert_false(arch_serves(parsed("compute_100f"), 120));
}

TEST(the_arch_option_is_known_in_each_form)
{
    bool follows = true;
    assert_string_equal(arch_option_value(" -arch=sm_90", &follows), "sm_90");
    assert_false(follows);
    assert_string_equal(arch_option_value("--gpu-architecture compute_80", &follows), "compute_80");
    assert_string_equal(arch_option_value("-arch ", &follows), "");
    assert_true(follows);
    assert_null(arch_option_value("-archive", &follows));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_arch_option_is_known_in_each_form),
        cmocka_unit_test(every_spelling_has_one_name),
        cmocka_unit_test(nonsense_is_refused_and_leaves_the_output_alone),
        cmocka_unit_test(any_name_parses_back),
        cmocka_unit_test(code_serves_its_own_chip_and_never_an_older_one),
        cmocka_unit_test(only_plain_ptx_serves_a_later_generation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
