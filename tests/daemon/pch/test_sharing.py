"""Which sources share a precompiled header, what is not made, and what the user is told."""

import pytest

from harness import preload
from harness.cli import Cli
from harness.daemon import Daemon
from harness.jobs import settled
from harness.paths import TOOLKIT, release_of
from harness.sources import BULK, source, stored_number, storing

pytestmark = pytest.mark.skipif(release_of(TOOLKIT) < (12, 8), reason="no precompiled headers")

INCLUDE = '#include "big.h"\n'


@pytest.fixture(scope="module")
def daemons():
    with Daemon("--workers", 3) as eager, Daemon("--pch-size", 0) as plain:
        yield eager, plain


class Series:
    """Builds over big.h, from an empty daemon. Each must give what it gives with no shortcut."""

    def __init__(self, daemons, folder):
        self.daemon, self._plain = daemons
        self.folder = folder
        self.daemon.call("clear")
        self._before = settled(self.daemon)
        self.header("")

    def header(self, text):
        (self.folder / "big.h").write_text(BULK + text)

    def build(self, opening, value, *options, name="kernel.cu"):
        text = source(storing(value, before=opening), *options, name=name)
        ours, plain = (
            daemon.build(text, emit="ptx", files=True, cwd=str(self.folder))
            for daemon in (self.daemon, self._plain)
        )
        assert (ours.ptx, ours["log"]) == (plain.ptx, plain["log"])
        settled(self.daemon)
        return ours

    def count(self, figure):
        return settled(self.daemon)[figure] - self._before[figure]


@pytest.fixture
def series(daemons, tmp_path):
    return Series(daemons, tmp_path)


# Each gives the lines before the #include and the options, for a value of TILE.
DEFINITIONS = {
    "option": lambda n: ("", [f"-DTILE={n}"]),
    "two words": lambda n: ("", ["--define-macro", f"TILE=({n} + 0)"]),
    "define": lambda n: (f"#define TILE {n}\n", []),
    "default": lambda n: ("#ifndef TILE\n#define TILE 0\n#endif\n", [f"-DTILE={n}"]),
    "crlf": lambda n: (f"// {n}\r\n#define TILE \\\r\n {n}\r\n", []),
}


@pytest.mark.parametrize("way", DEFINITIONS)
def test_each_value_of_a_macro_that_the_headers_do_not_use_shares_one(series, way):
    for number in range(3):
        lines, options = DEFINITIONS[way](number)
        assert stored_number(series.build(lines + INCLUDE, "TILE", *options).ptx) == number
    assert (series.count("made"), series.count("uses")) == (1, 2)


@pytest.mark.parametrize(
    "header",
    [
        "enum { seen = TILE };\n",
        "#define JOIN(a, b) a##b\n#if JOIN(TI, LE) == 1\n#define seen 1\n#else\n#define seen 2\n"
        "#endif\n",
    ],
    ids=["plainly", "by pasting"],
)
def test_a_macro_that_the_headers_use_gets_one_for_each_value_that_comes_again(series, header):
    series.header(header)
    replies = [
        series.build(INCLUDE, f"seen + {n} + 0 * TILE", f"-DTILE={tile}")
        for n, tile in enumerate([1, 2, 2, 2])
    ]
    assert [stored_number(reply.ptx) for reply in replies] == [1, 3, 4, 5]
    assert "use the macro TILE" in replies[1]["no_pch"]
    assert "no_pch" not in replies[3]


def test_a_macro_that_a_header_only_tests_for_is_not_added_behind_it(series):
    series.header("#ifdef FAST\n#define MODE 1\n#else\n#define MODE 2\n#endif\n")
    series.build(INCLUDE, "MODE")
    assert stored_number(series.build(INCLUDE, "MODE * FAST", "-DFAST").ptx) == 1
    assert series.count("uses") == 0


@pytest.mark.parametrize(
    "header",
    [
        '#ifdef WIDE\n#include "wide.h"\n#else\n#include "narrow.h"\n#endif\n',
        "#ifndef WIDE\n#error choose a precision\n#endif\n",
    ],
    ids=["chooses a file", "is required"],
)
def test_a_constant_macro_that_the_headers_need_does_not_stop_a_sweep(series, header):
    series.header(header)
    for name in "wide.h", "narrow.h":
        (series.folder / name).touch()
    for number in range(4):
        series.build(INCLUDE, "TILE + WIDE", f"-DTILE={number}", "-DWIDE")
    assert (series.count("made"), series.count("uses")) == (1, 2)


def test_an_error_in_a_header_is_not_held_against_a_macro(series):
    series.header("a typo\n")
    for number in range(2):
        text = source(storing("TILE", before=INCLUDE), f"-DTILE={number}")
        series.daemon.fail("compile_failed", text, emit="ptx", files=True, cwd=str(series.folder))
        settled(series.daemon)
    series.header("")
    for number in range(3):
        series.build(INCLUDE, "TILE", f"-DTILE={number}")
    assert series.count("uses") == 2


LOCATION = """
__device__ constexpr int length(const char *text) { return *text ? 1 + length(text + 1) : 0; }
struct Place {
    int size;
    __device__ constexpr Place(const char *file = __builtin_FILE()) : size(length(file)) {}
};
struct Token {};
struct Line {
    int number;
    __device__ constexpr Line(Token, int line = __builtin_LINE()) : number(line) {}
};
__device__ constexpr int operator+(Line line) { return line.number; }
constexpr Token token{};
enum Choice { first };
#define QUIET _Pragma("nv_diag_suppress 177")
#define __QUIET__ QUIET
#define __CONSTANT__ const
"""


@pytest.mark.skipif(release_of(TOOLKIT) < (12, 9), reason="no __builtin_FILE")
@pytest.mark.parametrize(
    "between, value",
    [
        ("enum { size = Place{}.size };", "size"),
        ("\n\n\n\n\ntypedef char Lines[+token];", "sizeof(Lines)"),
        ("inline __device__ void f() { QUIET }", "1"),
        ("inline __device__ void f() { __QUIET__ }", "1"),
        ("enum Choice __CONSTANT__ choice = first;", "1"),
    ],
    ids=["the source's name", "its line", "a pragma", "a pragma with underscores", "const"],
)
def test_what_a_header_lends_to_a_declaration_works_as_in_the_source(series, between, value):
    series.header(LOCATION)
    (series.folder / "small.h").touch()
    opening = f'{INCLUDE}{between}\n#include "small.h"\n__device__ void g() {{ int unused; }}'
    for number in range(3):
        series.build(opening, f"{value} + {number}")
    assert series.count("uses") > 0


def test_a_plain_typedef_is_shared_under_any_name_and_on_any_line(series):
    for number in range(3):
        opening = "\n" * number + "typedef float real;\n" + INCLUDE
        series.build(opening, "sizeof(real) + __LINE__", name=f"{number}.cu")
    assert series.count("uses") == 2


def test_a_byte_that_ends_the_source_for_nvrtc_ends_it_under_a_pch_too(series):
    series.build(f"#define TILE 1\n{INCLUDE}", "TILE")
    text = b"// \xff\n" + storing("TILE", before=f"#define TILE 2\n{INCLUDE}").encode()
    reply = series.daemon.attempt(source(text), emit="ptx", files=True, cwd=str(series.folder))
    assert not reply["ok"] or "stores" not in reply.ptx


@pytest.mark.parametrize("options", [[], ["-G"], ["-lineinfo"]])
def test_declarations_before_and_between_the_includes_are_shared(series, options):
    series.header("inline __device__ constexpr int size() { return sizeof(real) + pick(1.0f); }\n")
    opening = (
        "typedef double real;\n"
        + "__device__ constexpr int pick(float) { return 10; }\n"
        + f"{INCLUDE}namespace n {{ struct Pair {{ real a, b; }}; }}\n"
        + '#include "small.h"\n'
    )
    (series.folder / "small.h").write_text("enum { pair = sizeof(n::Pair) };\n")
    for number in range(3):
        reply = series.build(opening, f"size() + pair + __LINE__ + {number}", *options)
    assert (series.count("made"), series.count("uses")) == (1, 2)
    assert "no_pch" not in reply


def test_sources_that_part_ways_share_one_for_what_they_have_in_common(series):
    (series.folder / "small.h").write_text("enum { size = sizeof(Own) };\n")
    for number in range(1, 5):
        opening = f'{INCLUDE}typedef char Own[{number}];\n#include "small.h"\n'
        assert stored_number(series.build(opening, "size").ptx) == number
    assert series.count("uses") == 2


@pytest.mark.parametrize("options", [[], ["--brief-diagnostics=true"]])
def test_a_headers_warning_is_in_each_log(series, options):
    series.header("inline __device__ void warns() { int in_header; }\n")
    series.build(INCLUDE, 1, *options)
    assert "in_header" in series.build(INCLUDE, 2, *options)["log"]
    also = "inline __device__ void also() { int in_source; }"
    log = series.build(INCLUDE + also, 3, *options)["log"]
    assert log.index("in_header") < log.index("Remark") < log.index("in_source")
    assert series.count("uses") == 2


@pytest.mark.parametrize(
    "line",
    [
        "/* a /* b */",
        "// what??!",
        "static __device__ int f() { return 1; }",
        "const int c = 1;",
        "#define __OWN__ static\n__OWN__ __device__ int f() { return 1; }",
    ],
)
def test_a_line_that_warns_only_in_the_source_still_warns(series, line):
    for number in range(3):
        assert "warning" in series.build(f"{line}\n{INCLUDE}", number)["log"]


def test_few_are_made_for_sources_that_share_nothing_and_a_sweep_then_still_gets_one(series):
    for number in range(8):
        series.build(f"struct Own{number};\n{INCLUDE}", 1)
    assert series.count("made") == 3
    for number in range(4):
        series.build(INCLUDE, number)
    assert (series.count("made"), series.count("uses")) == (4, 2)


def test_none_is_made_beside_a_compile_that_has_only_one_other_worker(start_daemon):
    daemon = start_daemon("--workers", 2)
    daemon.build(source(storing(1, before=INCLUDE), headers={"big.h": BULK}))
    assert settled(daemon)["made"] == 0


@pytest.mark.parametrize(
    "opening, words",
    [
        ("", "these headers are new"),
        ("\n#pragma once\n", "line 2 has a #pragma: put the #include lines above it"),
        ("__device__ int x;\n", "line 1 has a variable"),
        ("inline __device__ void f() {}\n", "may record the source's name"),
    ],
)
def test_the_reply_and_the_log_say_why_none_was_used(series, opening, words):
    assert words in series.build(opening + INCLUDE, 1)["no_pch"]
    assert words in series.daemon.log.splitlines()[-1]


def test_a_header_that_cannot_be_precompiled_is_named_as_the_reason(series):
    series.header("constexpr int length = sizeof(__BASE_FILE__);\n")
    series.build(INCLUDE, 1)
    assert "uses __BASE_FILE__" in series.build(INCLUDE, 2)["no_pch"]


def test_a_small_header_above_an_obstacle_does_not_hide_it(series):
    (series.folder / "small.h").touch()
    for number in range(2):
        reply = series.build(f'#include "small.h"\n#pragma once\n{INCLUDE}', number)
    assert "line 2 has a #pragma" in reply["no_pch"]


def test_nothing_is_said_if_one_was_used_and_a_warning_quotes_its_header(series):
    series.header("template <class T> __device__ int f() { return T(1) / T(0); }\n")
    series.build(INCLUDE, 1)
    reply = series.build(INCLUDE + "__device__ int g() { return f<int>(); }", 2)
    assert "by zero" in reply["log"] and "no_pch" not in reply and series.count("uses") == 1


def test_nothing_is_said_of_small_headers(series):
    (series.folder / "big.h").write_text("// small\n")
    assert "no_pch" not in series.build(f"#pragma once\n{INCLUDE}", 1)


def test_the_summary_and_the_cli_say_why_too(series):
    text = storing(1, before=f"__device__ int x;\n{INCLUDE}")
    program = preload.caller([preload.compiling(text, "-I.")], preload.NVRTC)
    with Cli(series.folder, socket=series.daemon.socket) as cli:
        cli.variables.update(preload.sanitizer_variables())
        summary = cli.run("run", "--summary", "--", *program).stderr
        cli.write("k.cu", text)
        told = cli.run("build", "--arch", "sm_90", "k.cu", "-o", "k.cubin").stderr
    assert "1 with no precompiled header (line 1 has a variable" in summary
    assert "no precompiled header: line 1 has a variable" in told
