#include "daemon/worker/standins.h"

#include <stdio.h>

#include "proto/buffer.h"

#define DEFINE(name, value) "#ifndef " name "\n#define " name " " value "\n#endif\n"
#define IN_STD(names) "namespace std { " names " }\n"
#define OVER_CUDA_STD(name)                                                                        \
    "#include <cuda/std/" name                                                                     \
    ">\nnamespace cuda { namespace std {} }\n" IN_STD("using namespace ::cuda::std;")

/* These are cuda/std's header of the same name, with its names brought into std. */
static const char *const over_cuda_std[] = {
    "array",    "atomic",  "bit",     "cassert",    "chrono",      "climits", "complex",
    "concepts", "cstddef", "cstdint", "functional", "iterator",    "limits",  "numeric",
    "optional", "ratio",   "span",    "tuple",      "type_traits", "utility", "variant"};

/* What NVRTC has built in needs only a header to be found. */
static const struct {
    const char *name, *text;
} written[] = {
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
        DEFINE("M_SQRT1_2", "0.70710678118654752440")},
    /* clang-format on */
};

void standins_each(void (*add)(const char *name, const char *text))
{
    for (size_t i = 0; i < COUNT(over_cuda_std); i++) {
        char text[256];
        snprintf(text, sizeof text, OVER_CUDA_STD("%s"), over_cuda_std[i]);
        add(over_cuda_std[i], text);
    }
    for (size_t i = 0; i < COUNT(written); i++)
        add(written[i].name, written[i].text);
}
