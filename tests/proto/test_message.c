/* What the writer writes, the guard passes and the parser reads back. */
#include <string.h>

#include "daemon/server/json_check.h"
#include "proto/message.h"
#include "tests/harness/unit.h"
#include "util/text.h"

struct received {
    struct buffer wire;
    struct message message;
};

static struct writer begin(void)
{
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    return writer;
}

static struct received receive(struct writer *writer)
{
    struct received received = {.wire = writer_finish(writer)};
    char *line = received.wire.data, id[JSON_ID_SIZE];
    char *newline = memchr(line, '\n', received.wire.size);
    size_t size = (size_t)(newline - line), blob_size = received.wire.size - size - 1;
    struct error error;
    assert_true(json_check_line(line, &size, id, &error));
    assert_true(message_parse(&received.message, (struct bytes){line, size}, &error));
    assert_int_equal(received.message.blob_size, blob_size);
    received.message.blobs = newline + 1;
    return received;
}

static void received_free(struct received *received)
{
    message_free(&received->message);
    buffer_free(&received->wire);
}

static struct bytes content(const struct received *received, const cJSON *item)
{
    struct bytes blob;
    return message_raw_blob(&received->message, item, &blob) ? blob
                                                             : json_restore_nuls(item->valuestring);
}

TEST(any_mix_of_blobs_and_exact_strings_comes_back_in_order)
{
    for (int trial = 0; trial < TRIALS; trial++) {
        char rooms[4][12];
        struct bytes sent[COUNT(rooms)];
        struct writer writer = begin();
        writer_open(&writer, "items", '[');
        for (size_t i = 0; i < COUNT(sent); i++) {
            sent[i] = random_bytes(rooms[i], sizeof rooms[i]);
            (random_below(2) ? writer_blob : writer_exact)(&writer, NULL, sent[i]);
        }
        writer_close(&writer, ']');

        struct received received = receive(&writer);
        const cJSON *items = json_member(received.message.json, "items");
        for (size_t i = 0; i < COUNT(sent); i++)
            assert_bytes_equal(content(&received, cJSON_GetArrayItem(items, (int)i)), sent[i]);
        received_free(&received);
    }
}

TEST(any_bytes_make_a_valid_string_and_utf8_is_unchanged)
{
    for (int trial = 0; trial < TRIALS; trial++) {
        char room[8];
        struct bytes sent = random_bytes(room, sizeof room);
        struct writer writer = begin();
        writer_string(&writer, "text", sent);

        struct received received = receive(&writer);
        struct bytes text = content(&received, json_member(received.message.json, "text"));
        assert_true(utf8_valid(text));
        assert_int_equal(bytes_equal(text, sent), utf8_valid(sent));
        received_free(&received);
    }
}

TEST(values_are_written_as_plain_json)
{
    struct writer writer = begin();
    writer_number(&writer, "n", UINT64_MAX);
    writer_fraction(&writer, "ms", 41007);
    writer_bool(&writer, "ok", true);
    writer_text(&writer, "latin1", "caf\xe9");
    struct buffer wire = writer_finish(&writer);
    assert_string_equal(buffer_text(&wire), "{\"n\":18446744073709551615,\"ms\":41.007,"
                                            "\"ok\":true,\"latin1\":\"caf\\u00e9\"}\n");
    buffer_free(&wire);
}

TEST(a_line_must_be_one_object_and_nothing_more)
{
    const char *lines[] = {"", "[]", "7", "{", "{} {}", "{}x"};
    for (size_t i = 0; i < COUNT(lines); i++) {
        struct message message;
        struct error error;
        assert_false(message_parse(&message, bytes_of(lines[i]), &error));
        assert_int_equal(error.code, CODE_BAD_REQUEST);
    }
}

TEST(only_a_whole_size_announces_a_blob)
{
    struct bytes line = bytes_of("{\"a\":[{\"bytes\":-1},{\"bytes\":1.5},{\"bytes\":1e99},"
                                 "{\"bytes\":\"4\"},{\"bytes\":4,\"x\":0},{\"bytes\":3}]}");
    struct message message;
    struct error error;
    assert_true(message_parse(&message, line, &error));
    assert_int_equal(message.blob_size, 3);
    message_free(&message);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_mix_of_blobs_and_exact_strings_comes_back_in_order),
        cmocka_unit_test(any_bytes_make_a_valid_string_and_utf8_is_unchanged),
        cmocka_unit_test(values_are_written_as_plain_json),
        cmocka_unit_test(a_line_must_be_one_object_and_nothing_more),
        cmocka_unit_test(only_a_whole_size_announces_a_blob),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
