/* The other C headers. NVRTC has built in all of their functions that device code may call. */
#include "daemon/worker/standins/text.h"

/* clang-format off */
static const char stddef[] =
    DEFINE("NULL", "0")
    IN_STD("using ::size_t; using ::ptrdiff_t; typedef decltype(nullptr) nullptr_t;")
    "using ::std::nullptr_t;\n"
    "#if " HAS_CUDA_STD "\n"
    "#include <stdint.h>\n"
    "#include <cuda/std/cstddef>\n"
    "using ::cuda::std::max_align_t;\n"
    "#if __cplusplus >= 201402L\n"
    IN_STD("using ::cuda::std::byte; using ::cuda::std::to_integer;")
    "#endif\n"
    "#else\n"
    "typedef struct { alignas(16) char __bytes[32]; } max_align_t;\n"
    "#endif\n"
    IN_STD("using ::max_align_t;")
    /* The front end's own way to make an address a constant. */
    "#undef offsetof\n"
    "#define offsetof(type, member) ((::size_t)__INTADDR__(&((type *)0)->member))\n";

/* The built-in assert() knows only of an NDEBUG among the options. */
static const char assert_h[] =
    "#undef assert\n"
    "#ifdef NDEBUG\n"
    "#define assert(...) ((void)0)\n"
    "#else\n"
    "#define assert(...) ((__VA_ARGS__) ? (void)0 : __assertfail(#__VA_ARGS__, __FILE__, __LINE__, "
    "__PRETTY_FUNCTION__, 1))\n"
    "#endif\n";

const struct standin standins_c[] = {
    {"stddef.h", .text = stddef},
    {"cstddef", .text = "#include <stddef.h>\n"},
    {"assert.h", .text = assert_h, .repeatable = true},
    {"cassert", .text = "#include <assert.h>\n", .repeatable = true},
    {"stdbool.h", .text = DEFINE("__bool_true_false_are_defined", "1")},
    {"stdarg.h", .text = IN_STD("using ::va_list;")},
    {"cstdarg", .text = "#include <stdarg.h>\n"},
    {"stdio.h", .text = DEFINE("NULL", "0") DEFINE("EOF", "(-1)")},
    {"cstdio", .text = "#include <stdio.h>\n" IN_STD("using ::printf; using ::size_t;")},
    {"stdlib.h", .text = DEFINE("NULL", "0") DEFINE("RAND_MAX", "2147483647")
                         DEFINE("EXIT_SUCCESS", "0") DEFINE("EXIT_FAILURE", "1")},
    {"cstdlib", .text = "#include <stdlib.h>\n"
                        IN_STD("using ::malloc; using ::free; using ::size_t; "
                               "using ::abs; using ::labs; using ::llabs;")},
    {"string.h", .text = DEFINE("NULL", "0")},
    {"cstring", .text = "#include <string.h>\n" IN_STD("using ::memcpy; using ::memset; using ::size_t;")},
    {0},
};
/* clang-format on */
