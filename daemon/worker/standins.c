#include "daemon/worker/standins.h"

#include <string.h>

#include "daemon/worker/headers.h"
#include "proto/buffer.h"

#define DEFINE(name, value) "#ifndef " name "\n#define " name " " value "\n#endif\n"
#define IN_STD(names) "namespace std { " names " }\n"
#define OVER_CUDA_STD(name)                                                                        \
    "#include <cuda/std/" name                                                                     \
    ">\nnamespace cuda { namespace std {} }\n" IN_STD("using namespace ::cuda::std;")

/* clang-format off */
#define MATH_CONSTANTS \
    DEFINE("M_E", "2.7182818284590452354") \
    DEFINE("M_LOG2E", "1.4426950408889634074") \
    DEFINE("M_LOG10E", "0.43429448190325182765") \
    DEFINE("M_LN2", "0.69314718055994530942") \
    DEFINE("M_LN10", "2.30258509299404568402") \
    DEFINE("M_PI", "3.14159265358979323846") \
    DEFINE("M_PI_2", "1.57079632679489661923") \
    DEFINE("M_PI_4", "0.78539816339744830962") \
    DEFINE("M_1_PI", "0.31830988618379067154") \
    DEFINE("M_2_PI", "0.63661977236758134308") \
    DEFINE("M_2_SQRTPI", "1.12837916709551257390") \
    DEFINE("M_SQRT2", "1.41421356237309504880") \
    DEFINE("M_SQRT1_2", "0.70710678118654752440")
/* clang-format on */

struct standin {
    const char *name, *text;
};

/* These are cuda/std's header of the same name, with its names brought into std. */
static const char *const over_cuda_std[] = {
    "array",    "atomic",  "bit",     "cassert",    "chrono",      "climits", "complex",
    "concepts", "cstddef", "cstdint", "functional", "iterator",    "limits",  "numeric",
    "optional", "ratio",   "span",    "tuple",      "type_traits", "utility", "variant"};

/* What NVRTC has built in needs only a header to be found. */
static const struct standin written[] = {
    {"assert.h", ""},
    {"stdbool.h", ""},
    {"initializer_list", ""},
    {"new", ""},
    {"cfloat", "#include <float.h>\n"},
    {"limits.h", "#include <cuda/std/climits>\n"},
    {"stdint.h", "#include <cuda/std/cstdint>\n"},
    {"inttypes.h", "#include <cuda/std/cstdint>\n"},
    {"stddef.h", "#include <cuda/std/cstddef>\n" DEFINE("NULL", "0")},
    {"stdio.h", DEFINE("NULL", "0")},
    {"stdlib.h", DEFINE("NULL", "0")},
    {"string.h", DEFINE("NULL", "0")},
    {"cstdio", "#include <stdio.h>\n" IN_STD("using ::printf; using ::size_t;")},
    {"cstdlib",
     "#include <stdlib.h>\n" IN_STD("using ::malloc; using ::free; using ::abs; using ::size_t;")},
    {"cstring", "#include <string.h>\n" IN_STD("using ::memcpy; using ::memset; using ::size_t;")},
    {"cmath", OVER_CUDA_STD("cmath") "#include <math.h>\n"},
    /* clang-format off */
    {"float.h", /* cuda/std/cfloat is empty under NVRTC */
        DEFINE("FLT_RADIX", "2")
        DEFINE("FLT_MANT_DIG", "24")
        DEFINE("FLT_DIG", "6")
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
        DEFINE("DBL_MIN_EXP", "(-1021)")
        DEFINE("DBL_MAX_EXP", "1024")
        DEFINE("DBL_MIN_10_EXP", "(-307)")
        DEFINE("DBL_MAX_10_EXP", "308")
        DEFINE("DBL_EPSILON", "2.22044604925031308085e-16")
        DEFINE("DBL_MIN", "2.22507385850720138309e-308")
        DEFINE("DBL_TRUE_MIN", "4.94065645841246544177e-324")
        DEFINE("DBL_MAX", "1.79769313486231570815e+308")},
    {"math.h", "#include <cuda/std/limits>\n"
        DEFINE("INFINITY", "(::cuda::std::numeric_limits<float>::infinity())")
        DEFINE("NAN", "(::cuda::std::numeric_limits<float>::quiet_NaN())")
        DEFINE("HUGE_VALF", "(::cuda::std::numeric_limits<float>::infinity())")
        DEFINE("HUGE_VAL", "(::cuda::std::numeric_limits<double>::infinity())")
        MATH_CONSTANTS},
    /* clang-format on */
};

/* clang-format off */
#define INTEGER(bits, type, most, suffix) \
    "typedef signed " type " int" bits "_t, int_least" bits "_t;\n" \
    "typedef unsigned " type " uint" bits "_t, uint_least" bits "_t;\n" \
    IN_STD("using ::int" bits "_t; using ::int_least" bits "_t; using ::int_fast" bits "_t; " \
           "using ::uint" bits "_t; using ::uint_least" bits "_t; using ::uint_fast" bits "_t;") \
    DEFINE("INT" bits "_MAX", most) \
    DEFINE("INT" bits "_MIN", "(-" most " - 1)") \
    DEFINE("UINT" bits "_MAX", "(" most " * 2" suffix " + 1)")
#define RANGE(name, most, suffix) \
    DEFINE(name "_MAX", most) \
    DEFINE(name "_MIN", "(-" most " - 1)") \
    DEFINE("U" name "_MAX", "(" most " * 2" suffix " + 1)")

/* pip installs NVRTC without cuda/std, and the CCCL wheels of 12.0 to 12.2 lack its headers. These
 * take the place of the C headers above then, with the types of x86-64 Linux. */
static const struct standin self_contained[] = {
    {"stdint.h",
        "typedef signed char int_fast8_t;\n"
        "typedef unsigned char uint_fast8_t;\n"
        "typedef long int_fast16_t, int_fast32_t, int_fast64_t, intptr_t, intmax_t;\n"
        "typedef unsigned long uint_fast16_t, uint_fast32_t, uint_fast64_t, uintptr_t, uintmax_t;\n"
        IN_STD("using ::intptr_t; using ::uintptr_t; using ::intmax_t; using ::uintmax_t;")
        INTEGER("8", "char", "127", "")
        INTEGER("16", "short", "32767", "")
        INTEGER("32", "int", "2147483647", "U")
        INTEGER("64", "long", "9223372036854775807L", "UL")
        RANGE("INTPTR", "INT64_MAX", "UL")
        RANGE("INTMAX", "INT64_MAX", "UL")
        DEFINE("SIZE_MAX", "UINT64_MAX")
        "#define INT8_C(n) n\n#define INT16_C(n) n\n#define INT32_C(n) n\n#define INT64_C(n) n##L\n"
        "#define UINT8_C(n) n\n#define UINT16_C(n) n\n#define UINT32_C(n) n##U\n"
        "#define UINT64_C(n) n##UL\n"},
    {"cstdint", "#include <stdint.h>\n"},
    {"inttypes.h", "#include <stdint.h>\n"},
    {"limits.h",
        DEFINE("CHAR_BIT", "8")
        DEFINE("SCHAR_MAX", "127")
        DEFINE("SCHAR_MIN", "(-128)")
        RANGE("CHAR", "127", "")
        RANGE("SHRT", "32767", "")
        RANGE("INT", "2147483647", "U")
        RANGE("LONG", "9223372036854775807L", "UL")
        RANGE("LLONG", "9223372036854775807LL", "ULL")},
    {"climits", "#include <limits.h>\n"},
    {"stddef.h",
        DEFINE("NULL", "0")
        IN_STD("using ::size_t; using ::ptrdiff_t; typedef decltype(nullptr) nullptr_t;")},
    {"cstddef", "#include <stddef.h>\n"},
    {"cassert", ""},
    {"math.h",
        DEFINE("INFINITY", "__int_as_float(0x7F800000)")
        DEFINE("NAN", "__int_as_float(0x7FC00000)")
        DEFINE("HUGE_VALF", "INFINITY")
        DEFINE("HUGE_VAL", "((double)INFINITY)")
        MATH_CONSTANTS},
    {"cmath", "#include <math.h>\n" IN_STD(
        "using ::abs; using ::acos; using ::acosh; using ::asin; using ::asinh; using ::atan; "
        "using ::atan2; using ::atanh; using ::cbrt; using ::ceil; using ::copysign; using ::cos; "
        "using ::cosh; using ::erf; using ::erfc; using ::exp; using ::exp2; using ::expm1; "
        "using ::fabs; using ::fdim; using ::floor; using ::fma; using ::fmax; using ::fmin; "
        "using ::fmod; using ::frexp; using ::hypot; using ::ilogb; using ::isfinite; "
        "using ::isinf; using ::isnan; using ::ldexp; using ::lgamma; using ::llrint; "
        "using ::llround; using ::log; using ::log10; using ::log1p; using ::log2; using ::logb; "
        "using ::lrint; using ::lround; using ::modf; using ::nearbyint; using ::nextafter; "
        "using ::pow; using ::remainder; using ::remquo; using ::rint; using ::round; "
        "using ::scalbln; using ::scalbn; using ::signbit; using ::sin; using ::sinh; "
        "using ::sqrt; using ::tan; using ::tanh; using ::tgamma; using ::trunc;")},
};
/* clang-format on */

static bool toolkit_has_cuda_std(struct arena *arena)
{
    const struct strings *folders = headers_folders();
    const struct header *header = NULL;
    for (size_t i = 0; i < folders->count && !header; i++)
        headers_find(arena_printf(arena, "%s/cuda/std/cstdint", folders->items[i]), &header);
    return header != NULL;
}

/* The user may still bring a cuda/std along, as CuPy does. */
static const char *with_fallback(struct standin standin, struct arena *arena)
{
    const char *fallback =
        arena_printf(arena,
                     "#error \"<%s> needs cuda/std, and the toolkit has none: install CCCL (as a "
                     "wheel, nvidia-cuda-cccl from 12.3 on), or add its folder with -I\"\n",
                     standin.name);
    for (size_t i = 0; i < COUNT(self_contained); i++)
        if (strcmp(self_contained[i].name, standin.name) == 0)
            fallback = self_contained[i].text;
    return arena_printf(arena,
                        "#pragma once\n#if __has_include(<cuda/std/cstdint>)\n%s#else\n%s#endif\n",
                        standin.text, fallback);
}

void standins_each(void (*add)(const char *name, const char *text))
{
    struct arena *arena = arena_new();
    bool has_cuda_std = toolkit_has_cuda_std(arena);
    for (size_t i = 0; i < COUNT(over_cuda_std); i++) {
        const char *name = over_cuda_std[i];
        struct standin standin = {name, arena_printf(arena, OVER_CUDA_STD("%s"), name)};
        add(name, has_cuda_std ? standin.text : with_fallback(standin, arena));
    }
    for (const struct standin *standin = written; standin < written + COUNT(written); standin++) {
        bool complete = has_cuda_std || !strstr(standin->text, "cuda/std");
        add(standin->name, complete ? standin->text : with_fallback(*standin, arena));
    }
    arena_release(arena);
}
