"""A result depends on its request alone, and only the source's own faults are its errors."""

import resource
import sys
import tempfile
from pathlib import Path

import pytest

from harness import elf, jobs, preload
from harness.daemon import Daemon
from harness.paths import CUPJD, SANITIZED, TOOLKIT, release_of
from harness.preload import NVRTC, compiling, real_answers, run_answers
from harness.sources import BULK, SIMPLE, kernel, source, stored_number, storing

needs_pch = pytest.mark.skipif(release_of(TOOLKIT) < (12, 8), reason="no precompiled headers")

LOOP = kernel(
    "for (int i = 0; i < *x; i++) x[i] += f(x[i + 1]) + f(i);",
    before="__device__ float f(float x) { for (int i = 0; i < x; i++) x *= x - i; return x; }",
)


@pytest.fixture(scope="module")
def daemon():
    with Daemon("--workers", 3) as own:
        yield own


@pytest.fixture
def compare(daemon, tmp_path):
    """Each program must give under `run` what it gives in a process of its own. Returns routes."""

    def both(*programs):
        got, routes = run_answers(daemon, programs, cwd=tmp_path)
        alone = real_answers([["fork", [each]] for each in programs], cwd=tmp_path)
        assert [[each] for each in got] == alone
        return routes

    return both


@pytest.fixture
def with_pch(daemon, tmp_path):
    """Writes big.h, and has the daemon precompile it for sources that open with `opening`."""

    def prepare(text, *options, opening='#include "big.h"\n', name="a.cu"):
        (tmp_path / "big.h").write_text(BULK + text)
        made = jobs.settled(daemon)["made"]
        run_answers(daemon, [compiling(opening + SIMPLE, "-I.", *options, name=name)], cwd=tmp_path)
        assert jobs.settled(daemon)["made"] == made + 1

    daemon.call("clear")
    return prepare


@pytest.mark.skipif(release_of(TOOLKIT) < (12, 9), reason="no -Ofc")
def test_one_clients_options_do_not_reach_the_next_compile(start_daemon):
    daemon = start_daemon("--workers", 1)
    daemon.build(source(SIMPLE, "-Ofc=mid"))
    assert run_answers(daemon, [compiling(LOOP)])[0] == real_answers([compiling(LOOP)])


@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer does not run under a limit on addresses")
def test_a_compile_that_runs_out_of_memory_is_no_compile_error(start_daemon):
    """The limit rises until the compile succeeds, and so strikes in each of NVRTC's phases."""
    limited = ["prlimit", f"--as={1 << 40}", CUPJD]  # or a worker would take its room ahead
    daemon = start_daemon("--workers", 1, "--pch-size", 0, program=limited)
    unrolled = "\n#pragma unroll\nfor (int i = 0; i < 60; i++) x[i] = sinf(x[i + 1]) * i;"
    hungry = source(kernel(unrolled), "-arch=sm_90")
    daemon.build(SIMPLE)
    failures = []
    for room in range(0, 400 << 20, 6 << 20):
        spare = jobs.spare_pid(daemon)
        size = int(Path(f"/proc/{spare}/statm").read_text().split()[0]) * resource.getpagesize()
        resource.prlimit(spare, resource.RLIMIT_AS, (size + room, size + room))
        if (reply := daemon.attempt(hungry, arch=None, exact=True))["ok"]:
            break
        failures.append((reply.code, reply["cache"], reply.get("nvrtc_status")))
    assert reply["ok"] and set(failures) == {("worker_died", "miss", None)}


def test_a_client_with_one_descriptor_left_compiles_by_itself(daemon, tmp_path):
    (tmp_path / "own.h").write_text("#define OWN 1\n")
    script = """
import ctypes, os, resource, sys
nvrtc = ctypes.CDLL(sys.argv[1])
def compile(source):
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"a.cu", 0, None, None)
    return nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"-I."))
os.environ["NVRTC_APPEND_FLAGS"] = ""  # so that NVRTC loads its builtins
compile(b"")
del os.environ["NVRTC_APPEND_FLAGS"]
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
try:
    while True:
        last = os.dup(2)
except OSError:
    os.close(last)
print(compile(b'#include "own.h"\\nstatic_assert(OWN, "");'))
"""
    command = [sys.executable, "-c", script, preload.soname(NVRTC)]
    status, routes = preload.answers(command, preload.preloading(daemon.socket), cwd=tmp_path)
    assert status == 0 and "Too many open files" in routes[-1]


@pytest.mark.parametrize(
    "length", ["sizeof(__FILE__)", "sizeof __FILE__", "sizeof(WIDE(__FILE__))"]
)
@pytest.mark.parametrize("folders", ["/x/a /x/bbbbbb", "/tmp/tmp123456 /tmp/tmp1234567"])
def test_the_length_of_the_sources_name_is_its_own(compare, tmp_path, length, folders):
    wide = "#define PASTE(a, b) a##b\n#define WIDE(text) PASTE(L, text)\n"
    (tmp_path / "big.h").write_text(f"{BULK}{wide}#define LEN {length}\n")
    texts = [storing(f"LEN + {n}", before='#include "big.h"') for n in range(2)]
    compare(*(compiling(t, "-I.", name=f"{f}/k.cu") for f in folders.split() for t in texts))


@pytest.mark.parametrize("text", ["__FILE__", "WIDE(__FILE__)", "WIDE16(__FILE__)"])
def test_a_random_folder_that_reaches_the_output_is_the_callers_own(compare, text):
    wide = "#define PASTE(a, b) a##b\n#define WIDE(t) PASTE(L, t)\n#define WIDE16(t) PASTE(u, t)\n"
    kernel_text = kernel(f"*x = {text}[threadIdx.x];", before=wide)
    routes = compare(*(compiling(kernel_text, name=f"/tmp/tmp{n * 8}/k.cu") for n in "ab"))
    assert routes == ["by the daemon (miss)"] * 2


def test_only_a_folder_such_as_mkdtemp_makes_is_left_out_of_the_key(compare):
    hashed = storing("__FILE__[7] + 3 * __FILE__[12]")
    names = ["/tmp/aaaa/k1.cu", "/tmp/bbbb/k1.cu", "/tmp/aaaaaaaa/b/k.cu", "/tmp/bbbbbbbb/b/k.cu"]
    names += ["/tmpfs/aaaaaaaa/k.cu", "/tmpfs/bbbbbbbb/k.cu"]
    assert (
        compare(*(compiling(hashed, name=name) for name in names)) == ["by the daemon (miss)"] * 6
    )


def test_the_temporary_folder_is_the_clients_own(daemon, tmp_path):
    programs = [compiling(LOOP, name=f"{tempfile.mkdtemp(dir=tmp_path)}/k.cu") for _ in range(2)]
    environment = preload.preloading(daemon.socket, TMPDIR=f"{tmp_path}/")
    _, routes = preload.answers(preload.caller(programs), environment)
    assert routes == ["by the daemon (miss)", "by the daemon (memory)"]


@needs_pch
def test_a_condition_on_its_own_line_takes_the_same_branch_under_a_pch(compare, with_pch):
    opening = "#define CAT(a, b) a##b\n#if CAT(__LI, NE__) > 3\n#define LATE 1\n#else\n"
    opening += '#define LATE 0\n#endif\n#include "big.h"\n'
    with_pch("", opening=opening)
    texts = [blank + opening + storing(f"LATE + {n}") for blank in ("", "\n\n\n") for n in range(3)]
    compare(*(compiling(text, "-I.") for text in texts))


def test_a_header_given_in_memory_and_reached_on_disk_is_read_once(compare, daemon, tmp_path):
    text = "#pragma once\nstruct Once {};\n"
    (tmp_path / "once.h").write_text(text)
    headers = {f"{tmp_path}/once.h": text}
    both = f'#include "{tmp_path}/once.h"\n#include <once.h>\n' + SIMPLE
    assert compare(compiling(both, "-I.", headers=headers)) == ["by the daemon (miss)"]
    assert daemon.build(source(both, "-I.", headers=headers), files=True, cwd=str(tmp_path)).kernels


def test_headers_in_memory_whose_names_meet_in_the_current_folder_are_one(compare, tmp_path):
    headers = {"m.h": "#pragma once\n#define V 1\n", f"{tmp_path}/m.h": "#undef V\n#define V 2\n"}
    text = f'#include "m.h"\n#include "{tmp_path}/m.h"\n' + storing("V")
    assert compare(compiling(text, headers=headers)) == ["by the daemon (miss)"]


def including_namesakes(first, second, guard="#pragma once\n{}"):
    """Stores 1 if NVRTC takes the two for one file, and otherwise 2."""
    headers = {first: guard.format("#define V 1\n"), second: "#undef V\n#define V 2\n"}
    return compiling(f'#include "{first}"\n#include "{second}"\n' + storing("V"), headers=headers)


@pytest.mark.parametrize("guard", ["#pragma once\n{}", "#ifndef M_H\n#define M_H\n{}#endif\n"])
def test_headers_in_memory_whose_folders_are_one_on_disk_are_one(compare, tmp_path, guard):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "here").symlink_to(".")
    pairs = [
        ("real/m.h", "link/m.h"),
        ("m.h", "here/m.h"),
        ("m.h", f"../{tmp_path.name}/m.h"),
        ("link/m.h", f"../{tmp_path.name}/real/./m.h"),
        (f"{tmp_path}/real/m.h", f"{tmp_path}/link/m.h"),
        ("real/m.h", "missing/m.h"),
    ]
    routes = compare(*(including_namesakes(*pair, guard) for pair in pairs))
    assert routes == ["by the daemon (miss)"] * len(pairs)


def test_a_folder_that_becomes_a_link_to_another_is_noticed(compare, tmp_path):
    program = including_namesakes("one/m.h", "two/m.h")
    for name in "one", "two":
        (tmp_path / name).mkdir()
    assert compare(program, program) == ["by the daemon (miss)", "by the daemon (memory)"]
    (tmp_path / "two").rmdir()
    (tmp_path / "two").symlink_to("one")
    assert compare(program, program) == ["by the daemon (miss)", "by the daemon (memory)"]


def test_a_folder_is_no_header_even_where_the_client_is_asked_about_it(compare, tmp_path):
    (tmp_path / "one").mkdir()
    headers = {"one/m.h": "#pragma once\n", "two/m.h": "#pragma once\n"}
    text = '#include "one/m.h"\n#include "two/m.h"\n' + storing(
        "FOUND",
        before=('#if __has_include("one/")\n#define FOUND 1\n#else\n#define FOUND 0\n#endif'),
    )
    assert compare(compiling(text, "-I.", headers=headers)) == ["by the daemon (miss)"]


@pytest.mark.parametrize("line", ['static_assert(0, "{}");', "#error {}"])
def test_a_source_that_speaks_of_memory_has_an_error_of_its_own(compare, line):
    text = line.format("Cannot allocate memory") + "\n" + SIMPLE
    assert compare(compiling(text)) == ["by the daemon (miss)"]


@pytest.mark.skipif(release_of(TOOLKIT) < (12, 9), reason="no -Ofc")
def test_an_error_on_the_line_of_a_warning_about_options_is_the_sources(compare):
    assert compare(compiling("nonsense", "-G", "-Ofc=max")) == ["by the daemon (miss)"]


@pytest.mark.parametrize("option", ["-G ", " -G", "-lineinfo\n", "-dlto\t"])
def test_an_option_with_white_space_records_the_clients_folder(compare, daemon, option):
    before = daemon.stats()["compiles"]
    assert compare(compiling(SIMPLE, option)) == ["by the daemon (miss)"]
    assert daemon.stats()["compiles"] == before + 1


def test_a_relative_folder_comes_before_an_absolute_one(cli, tmp_path):
    cli.write("near/n.h", "#define N 1\n")
    cli.write("far/n.h", "#define N 2\n")
    cli.write("k.cu", storing("N", before="#include <n.h>"))
    reply = cli.build("k.cu", "-I", "near", "-I", tmp_path / "far", "--emit", "ptx")
    assert stored_number(reply.ptx) == 1


def test_the_log_goes_on_after_the_assemblers_warning(daemon):
    wrong = source(kernel('asm volatile("no.such;");'), "--maxrregcount=8")
    reply = daemon.fail("compile_failed", wrong)
    assert "ptxas warning" in reply["log"] and "aborted due to errors" in reply["log"]
    assert "error" in reply["error"]["message"] and "warning" not in reply["error"]["message"]


def test_bundled_headers_are_left_to_the_process(compare, daemon, tmp_path):
    option = f"--use-bundled-headers={tmp_path}/bundled"
    assert "--use-bundled-headers" in daemon.fail("bad_request", source(SIMPLE, option)).explanation
    [route] = compare(compiling(SIMPLE, option))
    assert route.startswith("in this process") and "--use-bundled-headers" in route


@pytest.mark.parametrize("options", ["-pch", "--pch --pch-verbose=true"])
def test_a_compile_that_asks_for_nvrtcs_own_pch_gets_it(daemon, tmp_path, options):
    (tmp_path / "big.h").write_text(BULK)
    program = compiling('#include "big.h"\n' + LOOP, "-I.", *options.split())
    [ours], [route] = run_answers(daemon, [program], cwd=tmp_path)
    [theirs] = real_answers([program], cwd=tmp_path)
    assert route.startswith("in this process") and "precompiled headers" in route
    assert (ours[1], ours[2]["CUBIN"]) == (theirs[1], theirs[2]["CUBIN"])
    assert ("creating precompiled header" in str(ours)) == (release_of(TOOLKIT) >= (12, 8))


def under_a_pch_and_alone(daemon, tmp_path, text, *options, names=()):
    program = compiling(text, "-I.", *options, names=names)
    program += [["whole", "CUBIN"], ["whole", "PTX"]]
    uses = daemon.stats()["pch"]["uses"]
    [ours], _ = run_answers(daemon, [program], cwd=tmp_path)
    assert daemon.stats()["pch"]["uses"] == uses + 1
    [theirs] = real_answers([program], cwd=tmp_path)
    assert ours[-3 - len(names) : -3] == theirs[-3 - len(names) : -3]  # the lowered names
    code = [sorted(elf.machine_code(e[-3].encode("latin-1")).values()) for e in (ours, theirs)]
    assert code[0] == code[1]
    return ours[-2], theirs[-2]


@needs_pch
@pytest.mark.parametrize(
    ("in_header", "in_source"),
    [
        ("__device__ int external() { return 1; }", ""),
        ("__device__ int external = 1;", "__global__ void own() {}"),
        ("__global__ void external() {}", "__device__ int own = 1;"),
        ("", "__global__ void own() {}"),
    ],
)
def test_under_a_pch_internal_names_are_the_same(daemon, with_pch, tmp_path, in_header, in_source):
    """NVRTC makes them from the first external definition."""
    with_pch(in_header + "\n")
    text = f"""#include "big.h"
        namespace {{ __device__ int hidden; }}
        template <int N> __global__ void k(int *p) {{ *p = N + hidden++; }} {in_source}"""
    ours, theirs = under_a_pch_and_alone(daemon, tmp_path, text, names=["k<1>"])
    assert ours == theirs and "_GLOBAL__N_" in ours


@needs_pch
def test_a_lambdas_debug_name_has_its_own_line_whatever_is_precompiled(daemon, with_pch, tmp_path):
    with_pch("template <class F> __device__ void call(F f) { f(); }\n", "-G")
    job = [compiling('#include "big.h"\n' + kernel("call([&] { *x = 1; });"), "-I.", "-G")]
    ours, [route] = run_answers(daemon, job, cwd=tmp_path)
    assert ours == real_answers(job, cwd=tmp_path) and route.startswith("by the daemon")
