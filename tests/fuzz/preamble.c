/* The reader of a source's opening directives. */
#include "daemon/nvrtc/preamble.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct arena *arena = arena_new();
    struct preamble preamble = preamble_of((struct bytes){data, size}, arena);
    touch(preamble.text);
    REQUIRE(preamble.text.size <= size);
    for (size_t i = 0; i < preamble.stop_count; i++)
        REQUIRE(preamble.stops[i] > (i ? preamble.stops[i - 1] : 0) &&
                preamble.text.data[preamble.stops[i] - 1] == '\n');
    /* What a header is made from has the same preamble as the source. */
    REQUIRE(bytes_equal(preamble_of(preamble.text, arena).text, preamble.text));
    arena_release(arena);
    return 0;
}
