/* <stdint.h>, <inttypes.h> and <limits.h>.
 *
 * Under NVRTC, cuda/std declares the integer types itself, in the global namespace, with long long
 * for int64_t and short for int_fast16_t. The platform has long for both, and a struct's layout and
 * a function's symbol must agree with the host's and with nvcc's. */
#include "daemon/worker/standins/text.h"

#define FAST_TYPES "int_fast16_t uint_fast16_t int_fast32_t uint_fast32_t"
#define WIDE_STEMS "int64 int_least64 int_fast64 intptr intmax"
#define WIDE_TYPES                                                                                 \
    "int64_t uint64_t int_least64_t uint_least64_t int_fast64_t uint_fast64_t intptr_t uintptr_t " \
    "intmax_t uintmax_t"
#define ALL_STEMS                                                                                  \
    "int8 int_least8 int_fast8 int16 int_least16 int_fast16 int32 int_least32 int_fast32 "         \
    "" WIDE_STEMS

/* The limits of the types that `names` stand for. `suffix` makes a number unsigned and that wide.
 */
static void add_ranges(struct buffer *out, const char *names, const char *most, const char *suffix)
{
    struct buffer pattern = {0};
    buffer_printf(&pattern,
                  REDEFINE("@_MAX", "%s") REDEFINE("@_MIN", "(-%s - 1)")
                      REDEFINE("U@_MAX", "(%s * 2%s + 1)"),
                  most, most, most, suffix);
    text_add_each(out, names, buffer_text(&pattern));
    out->failed |= pattern.failed;
    buffer_free(&pattern);
}

/* If NVIDIA's types are declared already, the 64-bit ones stay: they differ only in name. The fast
 * ones differ in size, so macros lead past them. Otherwise cuda/std is made to declare its own
 * under other names, and then uses ours. */
static void choose_types(struct buffer *out)
{
    buffer_add_text(out,
                    "#if defined " CUDA_STD_TYPES " || (defined INT8_MAX && " HAS_CUDA_STD ")"
                    " || defined _CUDA_PIPELINE_HELPERS_H_ || defined _CUDA_AWBARRIER_HELPERS_H_\n"
                    "#define __CUPJ_INT64 long long\n"
                    "#define __CUPJ_INT64_C(n) n##LL\n"
                    "#define __CUPJ_UINT64_C(n) n##ULL\n"
                    "#define __CUPJ_PRI64 \"ll\"\n" AFTER_CUDA_STD("cstdint"));
    text_add_each(out, FAST_TYPES, "#define @ __cupj_@\n");
    buffer_add_text(out, "#else\n"
                         "#define " INT64_IS_LONG "\n"
                         "#define __CUPJ_INT64 long\n"
                         "#define __CUPJ_INT64_C(n) n##L\n"
                         "#define __CUPJ_UINT64_C(n) n##UL\n"
                         "#define __CUPJ_PRI64 \"l\"\n");
    text_add_each(out, FAST_TYPES " " WIDE_TYPES, "#define @ __cuda_@\n");
    buffer_add_text(out, AFTER_CUDA_STD("cstdint"));
    text_add_each(out, FAST_TYPES " " WIDE_TYPES, "#undef @\n");
    buffer_add_text(out, "#endif\n");
}

static void write_stdint(struct buffer *out)
{
    choose_types(out);
    text_add_each(out, "int8 int_least8 int_fast8",
                  "typedef signed char @_t; typedef unsigned char u@_t;\n");
    text_add_each(out, "int16 int_least16", "typedef short @_t; typedef unsigned short u@_t;\n");
    text_add_each(out, "int32 int_least32", "typedef int @_t; typedef unsigned u@_t;\n");
    text_add_each(out, "int_fast16 int_fast32", "typedef long @_t; typedef unsigned long u@_t;\n");
    text_add_each(out, WIDE_STEMS,
                  "typedef __CUPJ_INT64 @_t; typedef unsigned __CUPJ_INT64 u@_t;\n");
    text_add_each(out, ALL_STEMS, IN_STD("using ::@_t; using ::u@_t;"));
    buffer_add_text(out, "#if " HAS_CUDA_STD "\n"
                         "namespace cuda { namespace std {\n"
                         "#ifdef _LIBCUDACXX_ABI_NAMESPACE\n"
                         "inline namespace _LIBCUDACXX_ABI_NAMESPACE\n"
                         "#else\n"
                         "extern \"C++\"\n"
                         "#endif\n"
                         "{\n");
    text_add_each(out, FAST_TYPES " " WIDE_TYPES, "using ::@;\n");
    buffer_add_text(out, "} } }\n#endif\n");

    add_ranges(out, "INT8 INT_LEAST8 INT_FAST8", "127", "");
    add_ranges(out, "INT16 INT_LEAST16", "32767", "");
    add_ranges(out, "INT32 INT_LEAST32", "2147483647", "U");
    add_ranges(out, "INT_FAST16 INT_FAST32", "9223372036854775807L", "UL");
    add_ranges(out, "INT64 INT_LEAST64 INT_FAST64 INTPTR INTMAX",
               "__CUPJ_INT64_C(9223372036854775807)", "UL");
    text_add_each(out, "INT8 INT16 INT32 UINT8 UINT16", "#undef @_C\n#define @_C(n) n\n");
    text_add_each(out, "UINT32", "#undef @_C\n#define @_C(n) n##U\n");
    text_add_each(out, "INT64 INTMAX",
                  "#undef @_C\n#define @_C(n) __CUPJ_INT64_C(n)\n"
                  "#undef U@_C\n#define U@_C(n) __CUPJ_UINT64_C(n)\n");
    text_add_each(out, "WCHAR SIG_ATOMIC",
                  DEFINE("@_MAX", "2147483647") DEFINE("@_MIN", "(-2147483647 - 1)"));
    /* clang-format off */
    buffer_add_text(out, REDEFINE("SIZE_MAX", "18446744073709551615UL")
                         REDEFINE("PTRDIFF_MAX", "9223372036854775807L")
                         REDEFINE("PTRDIFF_MIN", "(-PTRDIFF_MAX - 1)")
                         DEFINE("WINT_MAX", "4294967295U")
                         DEFINE("WINT_MIN", "0U"));
    /* clang-format on */
}

/* printf's conversions. Device code has no scanf. */
static void write_inttypes(struct buffer *out)
{
    static const char *const groups[][2] = {{"8 16 32 LEAST8 LEAST16 LEAST32 FAST8", ""},
                                            {"FAST16 FAST32", "\"l\""},
                                            {"64 LEAST64 FAST64 PTR MAX", "__CUPJ_PRI64"}};
    for (size_t i = 0; i < COUNT(groups); i++) {
        for (const char *letter = "diouxX"; *letter; letter++) {
            struct buffer pattern = {0};
            buffer_printf(&pattern, DEFINE("PRI%c@", "%s \"%c\""), *letter, *letter, groups[i][1],
                          *letter);
            text_add_each(out, groups[i][0], buffer_text(&pattern));
            out->failed |= pattern.failed;
            buffer_free(&pattern);
        }
    }
}

static void write_limits(struct buffer *out)
{
    add_ranges(out, "CHAR", "127", "");
    add_ranges(out, "SHRT", "32767", "");
    add_ranges(out, "INT", "2147483647", "U");
    add_ranges(out, "LONG", "9223372036854775807L", "UL");
    add_ranges(out, "LLONG", "9223372036854775807LL", "ULL");
    /* clang-format off */
    buffer_add_text(out, DEFINE("CHAR_BIT", "8")
                         DEFINE("SCHAR_MAX", "127")
                         DEFINE("SCHAR_MIN", "(-128)")
                         DEFINE("MB_LEN_MAX", "16")
                         DEFINE("SSIZE_MAX", "LONG_MAX"));
    /* clang-format on */
}

const struct standin standins_integers[] = {
    {"stdint.h", .write = write_stdint},
    {"cstdint", .text = "#include <stdint.h>\n"},
    {"inttypes.h", "#include <stdint.h>\n", .write = write_inttypes},
    {"cinttypes", .text = "#include <inttypes.h>\n"},
    {"limits.h", AFTER_CUDA_STD("climits"), .write = write_limits},
    {"climits", .text = "#include <limits.h>\n"},
    {0},
};
