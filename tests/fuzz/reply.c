/* The library's reading of a daemon's reply. The input is a line and its blobs. */
#include "client/lib/result.h"
#include "tests/fuzz/fuzz.h"

/* These also ask for the one past the last, which the header allows. */
static void check_kernels(const cupj_result *result, size_t image)
{
    for (size_t kernel = 0; kernel <= cupj_kernel_count(result, image); kernel++) {
        touch_text(cupj_kernel_name(result, image, kernel));
        REQUIRE(cupj_kernel_figure(result, image, kernel, "registers") >= -1);
    }
}

static void check_images(const cupj_result *result)
{
    for (size_t image = 0; image <= cupj_image_count(result); image++) {
        struct bytes data = {cupj_image_data(result, image), cupj_image_size(result, image)};
        touch(data);
        REQUIRE(image == cupj_image_count(result) ? !data.data : data.data[data.size] == '\0');
        REQUIRE(!data.size || (uintptr_t)data.data % _Alignof(max_align_t) == 0);
        touch_text(cupj_image_arch(result, image));
        touch_text(cupj_image_type(result, image));
        check_kernels(result, image);
    }
}

/* Takes `result`. */
static void check_result(cupj_result *result)
{
    REQUIRE(result);
    REQUIRE(strcmp(cupj_status_name(cupj_result_status(result)), "unknown") != 0);
    touch_text(cupj_result_message(result));
    touch_text(cupj_result_hint(result));
    touch_text(cupj_result_log(result));
    touch_text(cupj_result_cache(result));
    touch_text(cupj_result_json(result));
    cupj_result_wall_ms(result);
    cupj_result_nvrtc_status(result);

    const char *lowered = cupj_result_lowered_name(result, "f<int>");
    if (lowered)
        touch_text(lowered);
    struct bytes log;
    log.data = cupj_result_raw_log(result, &log.size);
    touch(log);
    check_images(result);
    cupj_result_free(result);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct bytes blobs = {data, size}, line = bytes_take_line(&blobs);
    struct message message = {0};
    struct error error = {0};
    if (message_parse(&message, line, &error) && message.blob_size <= blobs.size) {
        message.blobs = blobs.data;
        reply_error(message.json, &error);
        check_result(result_from_error(&error));
        check_result(result_from_reply(&message, line));
    }
    message_free(&message);
    return 0;
}
