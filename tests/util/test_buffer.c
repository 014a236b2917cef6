#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "tests/harness/unit.h"
#include "util/buffer.h"

TEST(any_adds_and_drops_match_a_plain_array)
{
    static char model[TRIALS * 64];
    size_t start = 0, end = 0;
    struct buffer buffer = {0};
    for (int trial = 0; trial < TRIALS; trial++) {
        struct bytes added = random_bytes(model + end, 64);
        buffer_add_bytes(&buffer, added);
        end += added.size;
        size_t dropped = random_below(50) ? 0 : random_below(end - start + 1);
        buffer_drop_front(&buffer, dropped);
        start += dropped;
        assert_bytes_equal(buffer_bytes(&buffer), (struct bytes){model + start, end - start});
    }
    buffer_free(&buffer);
}

TEST(any_record_reads_back_whole_and_fails_when_cut)
{
    for (int trial = 0; trial < TRIALS; trial++) {
        char room[64];
        struct bytes payload = random_bytes(room, sizeof room);
        uint64_t number = (uint64_t)random_below(UINT32_MAX) << 33 | random_below(UINT32_MAX);
        struct buffer record = {0};
        buffer_add_u32(&record, (uint32_t)number);
        buffer_add_sized(&record, payload);
        buffer_add_u64(&record, number);

        struct reader whole = {.left = buffer_bytes(&record)};
        assert_int_equal(reader_u32(&whole), (uint32_t)number);
        assert_bytes_equal(reader_sized(&whole), payload);
        assert_int_equal(reader_u64(&whole), number);
        assert_true(reader_done(&whole));

        struct reader cut = {.left = {record.data, random_below(record.size)}};
        reader_u32(&cut);
        reader_sized(&cut);
        assert_int_equal(reader_u64(&cut), 0);
        assert_false(reader_done(&cut));
        buffer_free(&record);
    }
}

TEST(a_size_or_count_beyond_the_data_fails)
{
    struct bytes huge = bytes_of("\xff\xff\xff\xff\xff\xff\xff\xff and a little more");
    struct reader sized = {.left = huge}, counted = {.left = huge};
    assert_int_equal(reader_sized(&sized).size, 0);
    assert_int_equal(reader_count(&counted, 8), 0);
    assert_true(sized.failed && counted.failed);
}

TEST(formatted_text_is_never_cut)
{
    struct buffer buffer = {0};
    buffer_printf(&buffer, "%5000s", "end ");
    buffer_add_decimal(&buffer, UINT64_MAX);
    assert_string_equal(buffer_text(&buffer) + 4996, "end 18446744073709551615");
    buffer_free(&buffer);
}

TEST(room_that_cannot_exist_is_remembered_as_a_failure)
{
    struct buffer buffer = {0};
    buffer_add_text(&buffer, "some");
    assert_null(buffer_reserve(&buffer, SIZE_MAX));
    assert_true(buffer.failed);
    buffer_free(&buffer);
}

TEST(reading_past_the_limit_fails_with_efbig)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], "12345", 5), 5);
    close(ends[1]);
    struct buffer buffer = {0};
    assert_false(buffer_read(&buffer, ends[0], 4));
    assert_int_equal(errno, EFBIG);
    buffer_free(&buffer);
    close(ends[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_adds_and_drops_match_a_plain_array),
        cmocka_unit_test(any_record_reads_back_whole_and_fails_when_cut),
        cmocka_unit_test(a_size_or_count_beyond_the_data_fails),
        cmocka_unit_test(formatted_text_is_never_cut),
        cmocka_unit_test(room_that_cannot_exist_is_remembered_as_a_failure),
        cmocka_unit_test(reading_past_the_limit_fails_with_efbig),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
