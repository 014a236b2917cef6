/* <math.h> and <float.h>. NVRTC has the functions built in, for float and double. cuda/std's are
 * not used: they would be ambiguous with those after `using namespace std`. */
#include "daemon/worker/standins/text.h"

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

const struct standin standins_math[] = {
    {"cmath", .write = write_math},
    {"math.h", "#include <cmath>\n", .write = write_global_names},
    {"float.h", .text = float_limits},
    {"cfloat", .text = "#include <float.h>\n"},
    {0},
};
