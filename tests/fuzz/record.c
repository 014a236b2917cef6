/* The reader of record files, and what `warm` does with a request. The input is read as a file, and
 * as the log inside an entry, since a fuzzer cannot guess a checksum. */
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/encode.h"
#include "client/lib/record.h"
#include "tests/fuzz/fuzz.h"

static void replay(const char *path)
{
    cupj_record *record = cupj_record_open(path);
    touch_text(cupj_record_problem(record));
    for (cupj_request *request; (request = cupj_record_next(record)); cupj_request_free(request)) {
        struct buffer message = {0};
        struct error error;
        touch_text(cupj_get(request, "nvrtc"));
        cupj_retarget(request, "9.0a");
        if (encode_request(request, &(struct envelope){1, "/", true, NULL}, &message, &error))
            REQUIRE(message.data[0] == '{');
        buffer_free(&message);
    }
    cupj_record_free(record);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    char path[32];
    int fd = memfd_create("record", MFD_CLOEXEC);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    REQUIRE(write(fd, data, size) == (ssize_t)size);
    replay(path);

    const cupj_request log = {.items = {.data = (char *)data, .size = size}};
    cupj_result *result = cupj_result_failure(CUPJ_NO_DAEMON, "");
    REQUIRE(ftruncate(fd, 0) == 0);
    record_append(path, (const cupj_request *[]){&log}, &result, 1, "/");
    replay(path);
    cupj_result_free(result);
    close(fd);
    return 0;
}
