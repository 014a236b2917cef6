/* The stand-ins for the headers of C. */
#include "daemon/worker/standins/standins.h"

/* <stdint.h>, <inttypes.h> and <limits.h>.
 *
 * Under NVRTC, cuda/std declares the integer types itself, in the global namespace, with long long
 * for int64_t and short for int_fast16_t. The platform has long for both, and a struct's layout and
 * a function's symbol must agree with the host's and with nvcc's. */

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

/* <math.h> and <float.h>. NVRTC has the functions built in, for float and double. cuda/std's are
 * not used: they would be ambiguous with those after `using namespace std`. */

#define UNARY                                                                                      \
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor "      \
    "ilogb lgamma llrint llround log log10 log1p log2 logb lrint lround nearbyint rint round sin " \
    "sinh sqrt tan tanh tgamma trunc"
#define BINARY "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder"
#define SECOND_IS_NO_REAL "frexp ldexp scalbln scalbn"
#define FUNCTIONS UNARY " " BINARY " " SECOND_IS_NO_REAL " fma modf nan remquo"

/* clang-format off */
/* __cupj::real<A, B> is the type that <cmath> computes in: float if all are, or else double.
 * It is absent for what is not a number. */
static const char promotion[] =
    "namespace __cupj {\n"
    "template <class T> struct number {};\n"
    "template <> struct number<float> { typedef float type; };\n"
    "template <> struct number<double> { typedef double type; };\n"
    "template <class A, class B = A, class C = A>\n"
    "using real = decltype(typename number<A>::type() + typename number<B>::type() +\n"
    "                      typename number<C>::type());\n"
    /* NVRTC has no __builtin_inff(). In a constant expression it takes a division by zero, and gives
     * 0 / 0 the sign bit. */
    "#if __cplusplus >= 201402L\n"
    "__device__ constexpr float infinity() { constexpr float x = 1.0f / 0.0f; return x; }\n"
    "__device__ constexpr float nan() { constexpr float x = -(0.0f / 0.0f); return x; }\n"
    "#else\n"
    "__device__ constexpr float infinity() { return 1.0f / 0.0f; }\n"
    "__device__ constexpr float nan() { return -(0.0f / 0.0f); }\n"
    "#endif\n"
    "}\n";

static const char constants[] =
    "#define " HAS_INFINITY "\n"
    REDEFINE("INFINITY", "(::__cupj::infinity())")
    REDEFINE("NAN", "(::__cupj::nan())")
    DEFINE("HUGE_VALF", "(::__cupj::infinity())")
    DEFINE("HUGE_VAL", "((double)::__cupj::infinity())")
    DEFINE("FP_NAN", "0")
    DEFINE("FP_INFINITE", "1")
    DEFINE("FP_ZERO", "2")
    DEFINE("FP_SUBNORMAL", "3")
    DEFINE("FP_NORMAL", "4")
    DEFINE("FP_ILOGB0", "(-2147483647 - 1)")
    DEFINE("FP_ILOGBNAN", "(-2147483647 - 1)")
    DEFINE("M_E", "2.7182818284590452354")
    DEFINE("M_LOG2E", "1.4426950408889634074")
    DEFINE("M_LOG10E", "0.43429448190325182765")
    DEFINE("M_LN2", "0.69314718055994530942")
    DEFINE("M_LN10", "2.30258509299404568402")
    DEFINE("M_PI", "3.14159265358979323846")
    DEFINE("M_PI_2", "1.57079632679489661923")
    DEFINE("M_PI_4", "0.78539816339744830962")
    DEFINE("M_1_PI", "0.31830988618379067154")
    DEFINE("M_2_PI", "0.63661977236758134308")
    DEFINE("M_2_SQRTPI", "1.12837916709551257390")
    DEFINE("M_SQRT2", "1.41421356237309504880")
    DEFINE("M_SQRT1_2", "0.70710678118654752440");

#define ONE "template <class A, class R = __cupj::real<A> > __device__ inline "
#define TWO "template <class A, class B, class R = __cupj::real<A, B> > __device__ inline "
#define THREE "template <class A, class B, class C, class R = __cupj::real<A, B, C> > __device__ inline "

static const char others[] =
    THREE "R fma(A a, B b, C c) { return ::fma(R(a), R(b), R(c)); }\n"
    THREE "R hypot(A a, B b, C c) { return ::hypot(::hypot(R(a), R(b)), R(c)); }\n"
    TWO "R remquo(A a, B b, int *c) { return ::remquo(R(a), R(b), c); }\n"
    ONE "R frexp(A a, int *b) { return ::frexp(R(a), b); }\n"
    ONE "R ldexp(A a, int b) { return ::ldexp(R(a), b); }\n"
    ONE "R scalbn(A a, int b) { return ::scalbn(R(a), b); }\n"
    ONE "R scalbln(A a, long b) { return ::scalbln(R(a), b); }\n"
    ONE "bool isnormal(A a) {\n"
    "    return ::isfinite(R(a)) && ::fabs(R(a)) >= (sizeof(R) == 4 ? R(1.17549435082228750797e-38)\n"
    "                                                               : R(2.22507385850720138309e-308));\n"
    "}\n"
    ONE "int fpclassify(A a) {\n"
    "    return ::isnan(R(a)) ? FP_NAN : ::isinf(R(a)) ? FP_INFINITE : R(a) == 0 ? FP_ZERO\n"
    "         : ::std::isnormal(a) ? FP_NORMAL : FP_SUBNORMAL;\n"
    "}\n"
    TWO "bool isgreater(A a, B b) { return R(a) > R(b); }\n"
    TWO "bool isgreaterequal(A a, B b) { return R(a) >= R(b); }\n"
    TWO "bool isless(A a, B b) { return R(a) < R(b); }\n"
    TWO "bool islessequal(A a, B b) { return R(a) <= R(b); }\n"
    TWO "bool islessgreater(A a, B b) { return R(a) < R(b) || R(a) > R(b); }\n"
    TWO "bool isunordered(A a, B b) { return ::isnan(R(a)) || ::isnan(R(b)); }\n"
    THREE "constexpr R lerp(A a, B b, C t) {\n"
    "    return (a < 0) != (b < 0) || t == 1 ? (1 - R(t)) * R(a) + R(t) * R(b)\n"
    "                                        : R(a) + R(t) * (R(b) - R(a));\n"
    "}\n";
/* clang-format on */

/* A call with integers or mixed types finds a template, and any other the built-in function. */
static void write_math(struct buffer *out)
{
    buffer_add_text(out, promotion);
    text_add_each(out, "bool char wchar_t char16_t char32_t",
                  "template <> struct __cupj::number<@> { typedef double type; };\n");
    text_add_each(out, "char short int long",
                  "template <> struct __cupj::number<unsigned @> { typedef double type; };\n"
                  "template <> struct __cupj::number<signed @> { typedef double type; };\n");
    text_add_each(out, "signed unsigned",
                  "template <> struct __cupj::number<@ long long> { typedef double type; };\n");
    buffer_add_text(out, constants);
    buffer_add_text(out, "typedef float float_t;\ntypedef double double_t;\n"
                         "namespace std {\nusing ::float_t; using ::double_t; using ::abs;\n");
    text_add_each(out, FUNCTIONS, "using ::@; using ::@f;\n");
    text_add_each(out, UNARY, ONE "auto @(A a) -> decltype(::@(R())) { return ::@(R(a)); }\n");
    text_add_each(out, BINARY, TWO "R @(A a, B b) { return ::@(R(a), R(b)); }\n");
    /* The built-in ones return int. */
    text_add_each(out, "isfinite isinf isnan signbit", ONE "bool @(A a) { return ::@(R(a)); }\n");
    buffer_add_text(out, others);
    buffer_add_text(out, "}\n");
}

static void write_global_names(struct buffer *out)
{
    text_add_each(out,
                  FUNCTIONS " isfinite isinf isnan signbit isnormal fpclassify isgreater "
                            "isgreaterequal isless islessequal islessgreater isunordered",
                  "using ::std::@;\n");
}

/* clang-format off */
/* Up to 13.0 at least, cuda/std/cfloat is empty under NVRTC. Device code has no long double. */
static const char float_limits[] =
    AFTER_CUDA_STD("cfloat")
    DEFINE("FLT_RADIX", "2")
    DEFINE("FLT_ROUNDS", "1")
    DEFINE("FLT_EVAL_METHOD", "0")
    DEFINE("DECIMAL_DIG", "21")
    DEFINE("FLT_MANT_DIG", "24")
    DEFINE("FLT_DIG", "6")
    DEFINE("FLT_DECIMAL_DIG", "9")
    DEFINE("FLT_HAS_SUBNORM", "1")
    DEFINE("FLT_MIN_EXP", "(-125)")
    DEFINE("FLT_MAX_EXP", "128")
    DEFINE("FLT_MIN_10_EXP", "(-37)")
    DEFINE("FLT_MAX_10_EXP", "38")
    DEFINE("FLT_EPSILON", "1.1920928955078125e-7F")
    DEFINE("FLT_MIN", "1.17549435082228750797e-38F")
    DEFINE("FLT_TRUE_MIN", "1.40129846432481707092e-45F")
    DEFINE("FLT_MAX", "3.40282346638528859812e+38F")
    DEFINE("DBL_MANT_DIG", "53")
    DEFINE("DBL_DIG", "15")
    DEFINE("DBL_DECIMAL_DIG", "17")
    DEFINE("DBL_HAS_SUBNORM", "1")
    DEFINE("DBL_MIN_EXP", "(-1021)")
    DEFINE("DBL_MAX_EXP", "1024")
    DEFINE("DBL_MIN_10_EXP", "(-307)")
    DEFINE("DBL_MAX_10_EXP", "308")
    DEFINE("DBL_EPSILON", "2.22044604925031308085e-16")
    DEFINE("DBL_MIN", "2.22507385850720138309e-308")
    DEFINE("DBL_TRUE_MIN", "4.94065645841246544177e-324")
    DEFINE("DBL_MAX", "1.79769313486231570815e+308");
/* clang-format on */

/* The other C headers. NVRTC has built in all of their functions that device code may call. */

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
    {"stdint.h", .write = write_stdint},
    {"cstdint", .text = "#include <stdint.h>\n"},
    {"inttypes.h", "#include <stdint.h>\n", .write = write_inttypes},
    {"cinttypes", .text = "#include <inttypes.h>\n"},
    {"limits.h", AFTER_CUDA_STD("climits"), .write = write_limits},
    {"climits", .text = "#include <limits.h>\n"},
    {"cmath", .write = write_math},
    {"math.h", "#include <cmath>\n", .write = write_global_names},
    {"float.h", .text = float_limits},
    {"cfloat", .text = "#include <float.h>\n"},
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
