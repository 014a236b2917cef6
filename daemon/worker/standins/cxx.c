/* The C++ headers. Most are cuda/std's header of the same name, with its names brought into std. */
#include "daemon/worker/standins/standins.h"

/* clang-format off */
/* <stdint.h> comes first, so that the integer types are the platform's. */
#define NEEDS_CUDA_STD \
    "#if !" HAS_CUDA_STD "\n" \
    "#error \"<@> needs cuda/std, and the toolkit has none: install CCCL (as a wheel, " \
    "nvidia-cuda-cccl from 12.3 on), or add its folder with -I\"\n" \
    "#elif !__has_include(<cuda/std/@>)\n" \
    "#error \"<@> needs cuda/std/@, which came with a later CCCL than the toolkit's\"\n" \
    "#endif\n" \
    "#include <stdint.h>\n" \
    "#include <cuda/std/@>\n"
#define INTO_STD IN_STD("using namespace ::cuda::std;")
#define OVER_CUDA_STD NEEDS_CUDA_STD INTO_STD

/* A template can be specialised inside `namespace std` only if it is declared there. */
static const char limits[] =
    NEEDS_CUDA_STD
    "namespace std {\n"
    "#ifdef " CUDA_STD_TYPES "\n"
    "using ::cuda::std::numeric_limits;\n"
    "#else\n"
    "template <class T> struct numeric_limits : ::cuda::std::numeric_limits<T> {};\n"
    "template <class T> struct numeric_limits<const T> : numeric_limits<T> {};\n"
    "template <class T> struct numeric_limits<volatile T> : numeric_limits<T> {};\n"
    "template <class T> struct numeric_limits<const volatile T> : numeric_limits<T> {};\n"
    "#endif\n"
    "}\n";

/* Without cuda/std's, there are the three that device code uses most. Each has one more parameter
 * than it needs, so that an early cuda/std's own is the better match where both are seen. */
#define PAIR "template <class T, class U, class = typename __cupj::same<T, U>::type> " \
             "__device__ constexpr const T &"
#define ORDERED "template <class T, class U, class Less, class = typename __cupj::same<T, U>::type> " \
                "__device__ constexpr const T &"
static const char algorithm[] =
    "#include <stdint.h>\n"
    "#if __has_include(<cuda/std/algorithm>)\n"
    "#include <cuda/std/algorithm>\n" INTO_STD
    "#elif __has_include(<cuda/std/__algorithm_>)\n"
    "#include <cuda/std/__algorithm_>\n" INTO_STD
    "#else\n"
    "namespace __cupj {\n"
    "template <class, class> struct same {};\n"
    "template <class T> struct same<T, T> { typedef T type; };\n"
    "}\n"
    "namespace std {\n"
    PAIR "min(const T &a, const U &b) { return b < a ? b : a; }\n"
    PAIR "max(const T &a, const U &b) { return a < b ? b : a; }\n"
    PAIR "clamp(const T &x, const U &low, const U &high) {\n"
    "    return x < low ? low : high < x ? high : x;\n"
    "}\n"
    ORDERED "min(const T &a, const U &b, Less less) { return less(b, a) ? b : a; }\n"
    ORDERED "max(const T &a, const U &b, Less less) { return less(a, b) ? b : a; }\n"
    ORDERED "clamp(const T &x, const U &low, const U &high, Less less) {\n"
    "    return less(x, low) ? low : less(high, x) ? high : x;\n"
    "}\n"
    "}\n"
    "#endif\n";

static const char complex_test[] =
    "namespace __cupj {\n"
    "template <class A, class B = void> struct complex {};\n"
    "template <class A, class B> struct complex< ::cuda::std::complex<A>, B> { typedef A type; };\n"
    "template <class A, class B> struct complex<A, ::cuda::std::complex<B> > { typedef B type; };\n"
    "template <class A, class B>\n"
    "struct complex< ::cuda::std::complex<A>, ::cuda::std::complex<B> > { typedef A type; };\n"
    "}\n";
/* clang-format on */

static void write_limits(struct buffer *out)
{
    text_add_each(out,
                  "float_round_style round_indeterminate round_toward_zero round_to_nearest "
                  "round_toward_infinity round_toward_neg_infinity",
                  IN_STD("using ::cuda::std::@;"));
}

/* What <cmath> declares in std hides cuda/std's functions of the same names. */
static void write_complex(struct buffer *out)
{
    buffer_add_text(out, "#include <cmath>\n");
    buffer_add_text(out, complex_test);
    text_add_each(
        out, "abs acos acosh asin asinh atan atanh cos cosh exp log log10 sin sinh sqrt tan tanh",
        IN_STD("template <class A, class = typename __cupj::complex<A>::type> __device__ "
               "inline auto @(const A &a) -> decltype(::cuda::std::@(a)) "
               "{ return ::cuda::std::@(a); }"));
    buffer_add_text(out,
                    IN_STD("template <class A, class B, class = typename __cupj::complex<A, "
                           "B>::type> __device__ inline auto pow(const A &a, const B &b) -> "
                           "decltype(::cuda::std::pow(a, b)) { return ::cuda::std::pow(a, b); }"));
}

const struct standin standins_cxx[] = {
    {"algorithm", .text = algorithm},
    {"array", .text = OVER_CUDA_STD},
    {"atomic", .text = OVER_CUDA_STD},
    {"bit", .text = OVER_CUDA_STD},
    {"chrono", .text = OVER_CUDA_STD},
    {"complex", OVER_CUDA_STD, .write = write_complex},
    {"concepts", .text = OVER_CUDA_STD},
    {"functional", .text = OVER_CUDA_STD},
    {"iterator", .text = OVER_CUDA_STD},
    {"limits", limits, .write = write_limits},
    {"numeric", .text = OVER_CUDA_STD},
    {"optional", .text = OVER_CUDA_STD},
    {"ratio", .text = OVER_CUDA_STD},
    {"span", .text = OVER_CUDA_STD},
    {"tuple", .text = OVER_CUDA_STD},
    {"type_traits", .text = OVER_CUDA_STD},
    {"utility", .text = OVER_CUDA_STD},
    {"variant", .text = OVER_CUDA_STD},
    /* NVRTC has these built in. */
    {.name = "initializer_list"},
    {.name = "new"},
    {0},
};
