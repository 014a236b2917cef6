"""The preload gives NVRTC's own answers, and never makes things worse."""

import json
import os
import random
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from harness import jobs, preload, processes, toolkits
from harness.paths import TOOLKIT, release_of, toolkit_includes
from harness.preload import answers, caller, compiling, preloading, real_answers

K = 'extern "C" __global__ void k(int *p) { *p = 1; }\n'
TEMPLATE = K + "template <class T> __global__ void t(T *p) { *p = 2; }\n__device__ int v;\n"
WARNS = K + "__device__ void w() { int unused; } // caf\xe9\n"
ASSERTS = 'extern "C" __global__ void k(int *p) { assert(*p); }\n'
CREATE = ["create", TEMPLATE, "a.cu", {}]
COMPILE = ["compile", ["-arch=sm_90"]]

SERVED = [
    compiling(K),
    compiling(K, name=None),
    compiling(K, name=""),
    compiling(WARNS),
    [CREATE, ["compile", ["-arch=compute_80"]], ["outputs"]],
    compiling(K, "-dlto"),
    compiling(K, "-G"),
    compiling(K, "-lineinfo", name="deep/er/a.cu"),
    compiling(K, "-rdc=true", "-Xptxas", "-v"),
    compiling(K, "-optix-ir"),
    compiling(TEMPLATE, names=["t<int>", "&v", "k", "t<int>"]),
    compiling('#include "m.h"\n' + K, headers={"m.h": "#define M", "unused.h": ""}),
    compiling('#include "own.h"\n#include <sub.h>\n' + K, "-Iinclude", "-lineinfo"),
    compiling("#include <cuda_fp16.h>\n" + K, *(f"-I{each}" for each in toolkit_includes())),
    # Before 13, NVRTC's own header has internal names, whose tag may differ in an empty source.
    *([compiling("")] if release_of(TOOLKIT) >= (13, 0) else []),
    # Failures, and none of cupj's conveniences.
    compiling(K + "nonsense \xff"),
    compiling("#include <cuda_fp16.h>\n" + K),
    compiling("#include <stdint.h>\n" + K),
    compiling("\xef\xbb\xbf" + K),
    compiling('#include "bom.h"\n' + K),
    compiling('#include "include"\n' + K),
    compiling(K + "__global__ void p() { k<<<1, 1>>>(0); }"),
    compiling("extern __device__ int f();\n__global__ void k(int *p) { *p = f(); }"),
]

WRONG = [
    [["queries"], COMPILE, ["outputs"], ["add_name", "k"], ["lowered", "k"], ["pch"], ["destroy"]],
    [["create", None, "a.cu", {}]],
    [["create", K, "a.cu", {}, -1]],
    [CREATE, ["outputs"], ["lowered", "k"], ["null_outputs"], ["pch"], ["add_name", None]],
    [CREATE, COMPILE, ["null_outputs"], ["pch"], ["add_name", "k"], ["add_name", None]],
    [CREATE, ["add_name", "k"], COMPILE, ["lowered", None], ["lowered", "t<int>"], ["outputs"]],
    [CREATE, ["add_name", "nope"], COMPILE, ["outputs"], ["lowered", "nope"], ["add_name", "k"]],
    [CREATE, COMPILE, ["outputs"], ["compile", ["-arch=sm_80"]], ["outputs"]],
    [CREATE, ["compile", None, 0], ["outputs"]],
    [CREATE, ["compile", [], -1], ["outputs"], COMPILE, ["outputs"]],
    [CREATE, ["compile", ["-O3"]], ["outputs"], ["add_name", "k"], COMPILE, ["outputs"]],
    [CREATE, ["compile", ["-arch=sm_52"]], ["outputs"], ["pch"]],
    [CREATE, ["compile", ["-I"]], ["outputs"]],
    [CREATE, ["compile", ["-Xptxas=--nonsense", "-arch=sm_90"]], ["outputs"], ["pch"]],
    [["create", '#include "m.h"\nM', "a.cu", [["m.h", "#define M"], ["m.h", ""]]], COMPILE],
    [["create", '#include "\xe9.h"', "\xe9.cu", {"\xe9.h": K}], COMPILE, ["outputs"]],
    [CREATE, ["cancel_after", 0], COMPILE, ["outputs"]],
    [CREATE, ["cancel_after", 1], ["compile", ["-DONE"]], ["get", "CUBIN"]],
    [CREATE, ["cancel_after", 10**5], COMPILE, ["outputs"]],
]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "own.h").write_text("__device__ int own() { return 1; }\n")
    (tmp_path / "include/sub.h").write_text("__device__ int sub() { return 2; }\n")
    (tmp_path / "bom.h").write_bytes(b"\xef\xbb\xbf\n")
    return tmp_path


@pytest.fixture
def pair(start_daemon, folder):
    """Runs programs against a real NVRTC and through the preload, which must agree."""
    daemon = start_daemon()

    def compare(programs):
        # Each in a fresh fork. Early releases crash on a NULL, and have nothing to agree with.
        alone = real_answers([["fork", [each]] for each in programs], cwd=folder)
        programs = [each for each, answer in zip(programs, alone, strict=True) if answer]
        assert programs and (all(alone) or release_of(TOOLKIT) < (13, 0))
        got, routes = preload.run_answers(daemon, programs, cwd=folder)
        for program, ours, [theirs] in zip(programs, got, filter(None, alone), strict=True):
            assert ours == theirs, program
        return routes

    return compare


def test_served_compiles_give_nvrtcs_answers_on_a_miss_and_on_a_hit(pair):
    routes = pair(SERVED + SERVED)
    assert routes[len(SERVED) :] == ["by the daemon (memory)"] * len(SERVED)


def test_wrong_calls_give_nvrtcs_answers(pair):
    assert pair(WRONG)


def test_random_sequences_of_calls_give_nvrtcs_answers(pair):
    calls = [COMPILE, COMPILE, ["compile", ["-DX", "-rdc=true"]], ["compile", ["--bad"]], ["pch"]]
    calls += [["outputs"], ["null_outputs"], ["add_name", "k"], ["add_name", "t<char>"]]
    calls += [["add_name", "nope"], ["lowered", "k"], ["lowered", "t<char>"], ["lowered", "nope"]]
    chance = random.Random(5)
    assert pair([[CREATE, *chance.choices(calls, k=7), ["outputs"]] for _ in range(25)])


def test_threads_and_forks_get_their_own_results(pair):
    programs = [compiling(K.replace("1", str(n % 12))) for n in range(24)]
    routes = pair([compiling(K), ["fork", programs[:2]], ["threads", programs], compiling(K)])
    assert len(routes) == 28 and all(route.startswith("by the daemon") for route in routes)


def test_dlsym_finds_just_the_functions_that_the_real_library_has(pair):
    names = ["nvrtcGetNVVM", "nvrtcGetTileIR", "nvrtcSetFlowCallback", "__nvrtcCPEx", "nvrtcNone"]
    assert pair([[["has", name] for name in names]]) == []


def in_folders(source, *options):
    return [compiling(source, *options, name=f"/tmp/random_{n}/k.cu") for n in range(2)]


def test_a_random_folder_in_the_name_does_not_defeat_the_cache(pair):
    source = '#include "own.h"\n' + K.replace("1", "1234")
    assert pair(in_folders(source, "-I.")) == ["by the daemon (miss)", "by the daemon (memory)"]


@pytest.mark.parametrize(
    "source, options",
    [
        (ASSERTS, []),
        (ASSERTS, ["-rdc=true"]),
        (K, ["-lineinfo"]),
        (K, ["-dlto"]),
    ],
)
def test_a_folder_that_reaches_the_output_comes_out_right(pair, source, options):
    assert pair(in_folders(source, *options)) == ["by the daemon (miss)"] * 2


@pytest.mark.parametrize("source", [WARNS, K + "nonsense", K + "#define A 1\n#define A 2\n"])
def test_a_shared_log_names_each_callers_own_folder(pair, source):
    assert pair(in_folders(source)) == ["by the daemon (miss)", "by the daemon (memory)"]


def test_a_header_beside_the_source_is_found_in_each_folder(pair, folder):
    source = '#include "own.h"\n__global__ void k(int *p) { *p = own(); }'
    with ExitStack() as stack:
        folders = [stack.enter_context(TemporaryDirectory(dir="/tmp")) for _ in range(4)]
        for number in 1, 2:
            text = f"__device__ int own() {{ return {number + 1}; }}"
            Path(folders[number], "own.h").write_text(text)
        routes = pair([compiling(source, "-I.", name=f"{each}/k.cu") for each in folders])
    assert [route[-5:-1] for route in routes] == ["miss", "miss", "miss", "mory"]


@pytest.mark.parametrize(
    "trouble, why",
    [
        ({"CUPJ_SOCKET": "/no/such/socket"}, "/no/such/socket"),
        ({"NVRTC_APPEND_FLAGS": "-DX"}, "NVRTC_APPEND_FLAGS"),
    ],
)
def test_it_compiles_in_the_process_when_it_must_and_says_why(daemon, trouble, why):
    got, [route] = answers(caller([compiling(K)]), preloading(daemon.socket, **trouble))
    assert got == real_answers([compiling(K)])
    assert route.startswith("in this process") and why in route


def test_a_daemon_with_another_nvrtc_is_not_used(start_daemon):
    other = start_daemon(
        "--user-toolkits=off",
        toolkits=[toolkits.release("12.1" if release_of(TOOLKIT) > (12, 1) else "12.9")],
    )
    got, [route] = answers(caller([compiling(K)]), preloading(other.socket))
    assert got == real_answers([compiling(K)])
    assert "does not serve" in route and other.stats()["compiles"] == 0


@pytest.mark.skipif(release_of(TOOLKIT) < (12, 1), reason="no --time")
def test_an_option_that_writes_a_file_is_left_to_the_real_library(daemon, tmp_path):
    command = caller([compiling(K, "--time=times.csv")])
    [[_, status, *_]], [route] = answers(command, preloading(daemon.socket), cwd=tmp_path)
    assert status == 0 and route.startswith("in this process") and (tmp_path / "times.csv").exists()


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_daemon_that_dies_or_hangs_in_a_call_changes_no_result(start_daemon, blow):
    daemon = start_daemon()
    programs = [compiling(K), ["wait"], compiling(TEMPLATE), compiling(WARNS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        caller(programs), env=preloading(daemon.socket), text=True, **pipes
    ) as job:
        while job.stderr.readline() not in ("waiting\n", ""):
            pass
        workers = [jobs.spare_pid(daemon)]
        for pid in workers:
            os.kill(pid, signal.SIGSTOP)
        job.stdin.write("\n")
        job.stdin.flush()
        processes.wait_until(lambda: daemon.stats()["jobs"], "the daemon has the compile")
        os.kill(daemon.pid, blow)
        output, errors = job.communicate()
    daemon.kill()
    for pid in filter(processes.is_running, workers):
        os.kill(pid, signal.SIGKILL)
    assert json.loads(output) == real_answers(programs, input="\n")
    assert [route.startswith("in this process") for route in preload.routes(errors)] == [True, True]


def test_a_compile_that_outlasts_the_patience_for_a_hang_is_waited_for(start_daemon):
    daemon = start_daemon()
    daemon.build(K)
    worker = jobs.spare_pid(daemon)
    os.kill(worker, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(answers, caller([compiling(TEMPLATE)]), preloading(daemon.socket))
        processes.wait_until(
            lambda: any(each["seconds"] > 4 for each in daemon.stats()["jobs"]), "it has taken long"
        )
        os.kill(worker, signal.SIGCONT)
        assert job.result()[1] == ["by the daemon (miss)"]


def test_a_process_that_never_compiles_loads_nothing_more(daemon):
    maps = processes.output_of("cat", "/proc/self/maps", env=preloading(daemon.socket))
    assert set(re.findall(r"lib(?:cupj|cjson|nvrtc)[\w-]*", maps)) == {"libcupj-preload"}


def test_nvidias_python_bindings_compile_through_it(daemon):
    pytest.importorskip("cuda.bindings")
    if release_of(TOOLKIT) < (13, 0):
        pytest.skip("these bindings are for CUDA 13")
    script = f"""
import sys
from cuda.bindings import nvrtc
_, program = nvrtc.nvrtcCreateProgram({K!r}.encode(), b"bindings.cu", 0, [], [])
assert nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"])[0] == 0
cubin = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
nvrtc.nvrtcGetCUBIN(program, cubin)
print('"' + cubin.hex() + '"')
"""
    cubin, [route] = answers([sys.executable, "-c", script], preloading(daemon.socket))
    assert bytes.fromhex(cubin) == daemon.build(K).image and route.startswith("by the daemon")
