"""The stand-ins for standard headers give what the host's headers give."""

import re

import pytest

from harness.processes import output_of
from harness.sources import CUB_REDUCTION, kernel, source
from harness.toolkits import RELEASE, needs_cub, needs_cuda_std, nvcc, since, with_own_headers

C_HEADERS = "cassert cfloat cinttypes climits cmath cstdarg cstddef cstdint cstdio cstdlib cstring"
C_HEADERS += " assert.h float.h inttypes.h limits.h math.h stdarg.h stdbool.h stddef.h stdint.h"
C_HEADERS += " stdio.h stdlib.h string.h"
CXX_HEADERS = "algorithm array atomic bit chrono complex concepts functional initializer_list"
CXX_HEADERS += " iterator limits new optional ratio span tuple type_traits utility"
FLOAT_FIGURES = "MANT_DIG DIG DECIMAL_DIG MIN_EXP MAX_EXP MIN_10_EXP MAX_10_EXP HAS_SUBNORM"
OTHER_CONSTANTS = "SIZE_MAX SSIZE_MAX PTRDIFF_MIN PTRDIFF_MAX WCHAR_MIN WCHAR_MAX WINT_MAX EOF"
OTHER_CONSTANTS += " CHAR_BIT SCHAR_MIN RAND_MAX EXIT_FAILURE FP_NAN FP_ZERO FP_NORMAL FP_ILOGB0"


def including(headers):
    return "".join(f"#include <{header}>\n" for header in headers.split())


def assert_builds_silently(daemon, body, before, *options):
    if RELEASE in ((13, 3), (13, 4)):  # their cuda_fp8.h and cuda/std/numbers warn in plain NVRTC
        options += ("--diag-suppress=1444,1046",)
    reply = daemon.build(source(kernel(body, before), *options))
    assert reply["log"] == ""
    assert "kernel" in reply.kernels


def promised_values():
    """Integer constants, whose types count too."""
    widths = [f"{kind}{n}" for kind in ("", "_least", "_fast") for n in (8, 16, 32, 64)]
    stems = [f"int{width}" for width in (*widths, "ptr", "max")]
    values = [f"({std}{u}{stem}_t)-1" for stem in stems for u in ("", "u") for std in ("", "std::")]
    for name in [*map(str.upper, stems), "CHAR", "SHRT", "INT", "LONG", "LLONG"]:
        values += [f"{name}_MIN", f"{name}_MAX", f"U{name}_MAX"]
    values += [f"{u}INT{n}_C(1)" for u in ("", "U") for n in (8, 16, 32, 64, "MAX")]
    for width in (*widths, "ptr", "max"):
        values += [
            f"PRI{letter}{width.upper().lstrip('_')}[{i}]" for letter in "dX" for i in (0, 1)
        ]
    values += [f"{type}_{name}" for type in ("FLT", "DBL") for name in FLOAT_FIGURES.split()]
    values += OTHER_CONSTANTS.split()
    values += ["offset", "sizeof(Fast)", "alignof(std::max_align_t)"]
    values += ["INFINITY > FLT_MAX", "HUGE_VAL > DBL_MAX", "sizeof(INFINITY)", "sizeof(NAN)"]
    calls = "sqrt(1) sqrt(1.f) pow(1.f,1.) fma(1.f,1.f,1.f) fma(1.f,1,1.f) isnan(1.f) ldexp(1,1)"
    calls += " lround(1) abs(1L) abs(1.f) hypot(1.f,1.f,1.f) fmax(1,1.f) fpclassify(1.) ilogb(1)"
    return values + [f"sizeof(std::{call})" for call in calls.split()]


@pytest.mark.parametrize("toolkit", ["as installed", "without cuda/std"])
def test_types_and_constants_are_the_hosts(daemon, start_daemon, tmp_path, toolkit):
    if toolkit == "without cuda/std":
        daemon = start_daemon(toolkits=[with_own_headers(tmp_path)])
    # A kernel's mangled name spells out each value and its type.
    values = promised_values()
    text = including(C_HEADERS) + "struct Fast { int_fast16_t a; int_fast32_t b; };\n"
    text += "constexpr auto offset = offsetof(Fast, b);\n"
    text += "template <int, auto...> __global__ void value() {}\n"
    text += "".join(
        f"template __global__ void value<{n}, ({v})>();\n" for n, v in enumerate(values)
    )
    host = output_of("c++", "-std=c++17", "-D__global__=", "-xc++", "-S", "-o-", "-", input=text)
    names = daemon.build(source(text, "-std=c++17"), emit="ptx").kernels
    assert len(names) == len(values)
    wrong = [name for name in names if f"\n{name}:" not in host]
    assert {values[int(re.search(r"\d+(?=E)", name)[0])]: name for name in wrong} == {}


MIX = "__device__ uint64_t mix(int64_t a, uint64_t b)"


@since(13, 0, "a linker that reads this nvcc's objects")
@pytest.mark.parametrize("headers", ["stdint.h", "cmath type_traits cstdint cuda/std/atomic"])
def test_a_function_of_64_bit_integers_links_with_nvccs(daemon, headers):
    library = nvcc(including("stdint.h") + MIX + "{ return a ^ b; }", "-dc")
    caller = kernel("*x = mix(1, *x);", including(headers) + MIX + ";")
    assert "kernel" in daemon.build(caller, library).kernels


@needs_cuda_std
def test_after_cuda_std_the_layout_is_the_hosts_and_a_link_says_why_it_fails(daemon):
    before = including("cuda/std/cstdint cstdint") + MIX + ";"
    before += 'static_assert(sizeof(int_fast16_t) + sizeof(std::uint_fast32_t) == 16, "");'
    library = including("stdint.h") + MIX + "{ return a ^ b; }"
    reply = daemon.fail("link_failed", kernel("*x = mix(1, *x);", before), library)
    assert "Include <stdint.h> before" in reply.hint


def test_a_source_that_counts_on_long_long_is_told_the_macro_that_builds_it(daemon):
    own_type = kernel("", including("stdint.h") + "typedef long long int64_t;")
    assert "-DCUPJ_CUDA_STD_TYPES" in daemon.fail("compile_failed", own_type).hint
    for text in own_type, kernel("atomicAdd((uint64_t *)x, 1);", including("stdint.h")):
        daemon.build(source(text, "-DCUPJ_CUDA_STD_TYPES"))


@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
@pytest.mark.parametrize(
    "headers",
    [
        "cuda.h cuda_fp16.h cuda_bf16.h",
        "cuda_pipeline.h cuda_awbarrier_primitives.h",
        pytest.param(
            "cuda/barrier cuda/std/cmath cuda/std/cfloat cooperative_groups.h"
            " cooperative_groups/memcpy_async.h cooperative_groups/reduce.h",
            marks=needs_cuda_std,
        ),
    ],
    ids=["driver and halves", "pipeline", "cuda/std"],
)
def test_the_c_headers_go_with_the_toolkits(daemon, headers, order):
    before = "".join([including(C_HEADERS), including(headers)][::order])
    body = 'printf("%" PRIu64, (uint64_t)*x); *x = *x > FLT_MAX ? INFINITY : NAN;'
    assert_builds_silently(daemon, body, before)


@pytest.mark.parametrize("options", [[], ["-default-device"]])
def test_a_kernel_may_use_the_types_of_the_drivers_header(daemon, options):
    before = including("cuda.h cudaTypedefs.h")
    assert (
        "kernel"
        in daemon.build(source(kernel("*x = sizeof(CUtensorMap);", before), *options)).kernels
    )


def test_without_cuda_std_the_c_headers_work_in_cxx11(start_daemon, tmp_path):
    daemon = start_daemon(toolkits=[with_own_headers(tmp_path)])
    body = "*x = std::sqrt(2) + INFINITY + NAN + sizeof(std::uint64_t); assert(x);"
    assert_builds_silently(daemon, body, including(C_HEADERS), "-std=c++11")


@needs_cub
def test_cub_works_with_the_platforms_integers(daemon):
    assert "kernel" in daemon.build(including(C_HEADERS) + CUB_REDUCTION).kernels


@needs_cuda_std
@pytest.mark.parametrize("standard", [17, 20])
def test_all_headers_go_together(daemon, standard):
    body = """std::complex<float> z(*x, 1); std::atomic<std::uint64_t> n(0); n += 2;
        *x = std::abs(std::pow(std::sqrt(z), 2.f)) + std::sqrt(*x) + std::abs(*x) + n.load();
        using std::exp; *x += exp(z).real() + exp(*x) + std::max(*x, 1.f);"""
    assert_builds_silently(
        daemon, body, including(f"{CXX_HEADERS} {C_HEADERS}"), f"-std=c++{standard}"
    )


@pytest.mark.parametrize("others", ["", pytest.param("limits type_traits", marks=needs_cuda_std)])
@pytest.mark.parametrize("prefix", ["", "std::"])
def test_math_and_algorithms_work_after_using_namespace_std(daemon, prefix, others):
    calls = "sqrt(*x) sqrt(2) sqrtf(*x) fma(*x,*x,*x) fma(*x,2,1.) pow(*x,2.) pow(2,*x) abs(*x)"
    calls += " isnan(*x) isnormal(*x) fpclassify(*x) isless(*x,1) min(*x,1.f) max(1,2)"
    calls += " clamp(*x,0.f,1.f) hypot(*x,1,2) ldexp(1,2) lerp(*x,2.f,3.f)"
    body = "".join(f"*x += {prefix}{call};\n" for call in calls.split())
    before = including(f"cmath algorithm cstdlib {others}") + "using namespace std;"
    assert_builds_silently(daemon, body, before)


def test_infinity_and_nan_have_the_hosts_bits(daemon):
    ptx = daemon.build(
        including("math.h") + "__device__ float v[] = {INFINITY, NAN};", emit="ptx"
    ).ptx
    assert "{0, 0, 128, 127, 0, 0, 192, 127}" in ptx


@needs_cuda_std
def test_numeric_limits_can_be_specialised(daemon):
    before = """#include <limits>
        #include <type_traits>
        struct A {}; struct B {}; template <class T> struct C {};
        namespace std {
        template <> class numeric_limits<A> { public: static constexpr int digits = 1; };
        template <class T> struct numeric_limits<C<T>> : numeric_limits<T> {};
        }
        template <> struct std::numeric_limits<B> { static constexpr int digits = 2; };
        template <class T> constexpr int digits = std::numeric_limits<T>::digits;
        static_assert(digits<const A> == 1 && digits<B> == 2 && digits<C<float>> == 24, "");"""
    assert_builds_silently(daemon, "", before)


@needs_cuda_std
def test_a_name_that_both_std_and_cuda_std_have_gets_a_hint(daemon):
    before = including("limits utility") + "using namespace std;"
    limit = "*x = numeric_limits<float>::max();"
    assert_builds_silently(daemon, limit, before)
    before += "__device__ int both(); namespace cuda { namespace std { __device__ int both(); } }"
    assert "write std::" in daemon.fail("compile_failed", kernel("*x = both();", before)).hint


@pytest.mark.parametrize("undefined", [False, True])
def test_assert_follows_ndebug_at_each_include(daemon, undefined):
    before = (
        "#define NDEBUG\n#include <assert.h>\n" + undefined * "#undef NDEBUG\n#include <cassert>\n"
    )
    ptx = daemon.build(kernel("assert(*x > 0);", before), emit="ptx").ptx
    assert ("__assertfail" in ptx) == undefined
