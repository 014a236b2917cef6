#include <stdlib.h>
#include <string.h>

#include "daemon/server/json_check.h"
#include "proto/message.h"
#include "tests/harness/unit.h"

struct verdict {
    bool passed;
    char id[JSON_ID_SIZE];
    struct error error;
};

/* Guards a copy with no byte to spare, so that a sanitizer sees any read past the line. */
static struct verdict judge(struct bytes line)
{
    struct verdict verdict = {0};
    char *copy = malloc(line.size);
    memcpy(copy, line.data, line.size);
    verdict.passed = json_check_line(copy, &line.size, verdict.id, &verdict.error);
    free(copy);
    return verdict;
}

static struct verdict judge_repeated(const char *piece, size_t count)
{
    struct buffer line = {0};
    while (count--)
        buffer_add_text(&line, piece);
    struct verdict verdict = judge(buffer_bytes(&line));
    buffer_free(&line);
    return verdict;
}

TEST(the_outermost_id_is_kept_digit_for_digit)
{
    const char *lines[][2] = {{"{\"id\":18446744073709551615}", "18446744073709551615"},
                              {"{\"id\" : \"a\\\"b\"}", "\"a\\\"b\""},
                              {"{\"x\":{\"id\":1},\"id\":2}", "2"},
                              {"{\"x\":\"id\",\"y\":3}", "null"}};
    for (size_t i = 0; i < COUNT(lines); i++) {
        struct verdict verdict = judge(bytes_of(lines[i][0]));
        assert_true(verdict.passed);
        assert_string_equal(verdict.id, lines[i][1]);
    }
}

TEST(what_cjson_would_let_through_is_refused)
{
    const char *lines[] = {"\"\xff\"", "\"\xc0\x80\"", "\"\xed\xa0\x80\"", "\"\\u12g4\"",
                           "\"\t\"",   "\"\\",         "{\"id\":01}",      "{\"id\":1.}"};
    for (size_t i = 0; i < COUNT(lines); i++)
        assert_int_equal(judge(bytes_of(lines[i])).error.code, CODE_BAD_REQUEST);
}

TEST(nesting_and_values_stop_at_their_limits)
{
    assert_true(judge_repeated("[", LIMIT_NESTING).passed);
    assert_int_equal(judge_repeated("[", LIMIT_NESTING + 1).error.code, CODE_TOO_LARGE);
    assert_true(judge_repeated("0,", LIMIT_JSON_VALUES).passed);
    assert_int_equal(judge_repeated("0,", LIMIT_JSON_VALUES + 1).error.code, CODE_TOO_LARGE);
}

TEST(an_escaped_nul_survives_cjson_and_an_escaped_backslash_is_not_one)
{
    char line[] = "{\"text\":\"a\\u0000b\\\\u0000\"}", id[JSON_ID_SIZE];
    size_t size = strlen(line);
    struct error error;
    struct message message;
    assert_true(json_check_line(line, &size, id, &error));
    assert_true(message_parse(&message, (struct bytes){line, size}, &error));
    assert_bytes_equal(json_restore_nuls(json_member(message.json, "text")->valuestring),
                       (struct bytes){"a\0b\\u0000", 9});
    message_free(&message);
}

TEST(any_damaged_line_gets_a_verdict_and_an_id_fit_for_a_reply)
{
    for (int trial = 0; trial < TRIALS; trial++) {
        char line[] = "{\"id\":-12.5e3,\"id\":\"\\u0000\\n\xc3\xa9\",\"a\":[true,{\"bytes\":3}]}";
        for (size_t edits = random_below(4); edits > 0; edits--)
            RANDOM_ITEM(line) = RANDOM_ITEM("{}[]\":,\\u0e.-\xc3\xff");
        struct verdict verdict = judge((struct bytes){line, 1 + random_below(sizeof line - 1)});
        assert_true(verdict.passed || verdict.error.message[0]);
        cJSON *id = cJSON_ParseWithOpts(verdict.id, NULL, true);
        assert_true(cJSON_IsNull(id) || cJSON_IsNumber(id) || cJSON_IsString(id));
        cJSON_Delete(id);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_outermost_id_is_kept_digit_for_digit),
        cmocka_unit_test(what_cjson_would_let_through_is_refused),
        cmocka_unit_test(nesting_and_values_stop_at_their_limits),
        cmocka_unit_test(an_escaped_nul_survives_cjson_and_an_escaped_backslash_is_not_one),
        cmocka_unit_test(any_damaged_line_gets_a_verdict_and_an_id_fit_for_a_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
