"""Precompiled headers are made unasked, and change nothing but the time."""

import itertools
import os
import signal
from contextlib import suppress

import pytest

from harness import jobs, preload
from harness.cli import Cli
from harness.daemon import Daemon
from harness.jobs import settled
from harness.paths import TOOLKIT, release_of
from harness.sources import BULK, stored_number, storing

pytestmark = pytest.mark.skipif(release_of(TOOLKIT) < (12, 8), reason="no precompiled headers")

FP16 = "#include <cuda_fp16.h>\n"

AWKWARD = (
    "#pragma once\n"
    + BULK
    + """
static __device__ int private_count;
namespace { __device__ int hidden_count; }
__device__ int defined_here(int x) { assert(x); return x + private_count++ + hidden_count++; }
template <class T> __device__ int pick(T) { return 1; }
template <class T> __device__ int call_pick(T value) { return pick(value); }
struct Tag {};
inline __device__ int picked() { return call_pick(Tag()); }
template <class T> __device__ T member_of(T value) { return value.member; }
"""
)

# Each is a preamble and the bodies that follow it.
FAMILIES = {
    "half": (
        "// A comment.\n#define SCALE 3\n#include <cuda_fp16.h>\n"
        "#ifndef NO\n#include <cuda_bf16.h>\n#endif\n",
        [
            "__global__ void k(__half *p) { p[0] = p[SCALE] * p[1]; }",
            "#include <cuda_fp8.h>\n__global__ void k(float *p) { *p = (float)__nv_fp8_e4m3(*p); }",
            "#define SCALE 4\n__global__ void k(__nv_bfloat16 *p) { p[SCALE] = -*p; }",
            "__global__ void k(__half *p) { int unused; *p = __LINE__; }",
        ],
    ),
    "awkward": (
        '#include "awkward.h"\n',
        [
            "__global__ void k(int *p) { *p = defined_here(*p) + bulk_7(2); }",
            "__device__ int pick(Tag) { return 2; }\n__global__ void k(int *p) { *p = picked(); }",
            '#include "./awkward.h"\nstatic __global__ void s() { assert(0); }\n'
            "__global__ void k() { assert(0); }",
            "__global__ void k(int *p) { *p = member_of(1); }",
        ],
    ),
}
CUB = (
    "#include <cub/block/block_reduce.cuh>\n#include <cooperative_groups.h>\n",
    [
        """__global__ void k(float *p) {
            __shared__ cub::BlockReduce<float, 128>::TempStorage room;
            *p = cub::BlockReduce<float, 128>(room).Sum(p[threadIdx.x]);
            cooperative_groups::this_thread_block().sync();
        }"""
    ],
)
MODES = {
    "plain": ([], "cubin"),
    "debug": (["-G"], "cubin"),
    "lines": (["-lineinfo"], "cubin"),
    "rdc": (["-rdc=true"], "relocatable"),
    "lto": (["-dlto"], "ltoir"),
}


@pytest.fixture(scope="module")
def with_pch():
    with Daemon("--workers", 3) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def without_pch():
    with Daemon("--pch-size", 0) as daemon:
        yield daemon


CASES = [*itertools.product(FAMILIES, MODES), ("cub", "plain"), ("cub", "lines")]


@pytest.mark.parametrize("family, mode", CASES)
def test_bytes_and_logs_are_the_same_with_and_without(
    with_pch, without_pch, tmp_path, family, mode
):
    preamble, bodies = FAMILIES.get(family, CUB)
    options, emit = MODES[mode]
    (tmp_path / "awkward.h").write_text(AWKWARD)

    def build(daemon, name, body):
        source = {"name": name, "data": preamble + body, "options": options}
        reply = daemon.attempt(source, emit=emit, files=True, cwd=str(tmp_path))
        return reply.code, reply["log"], reply["ok"] and reply.image

    settled(with_pch)
    build(with_pch, "first.cu", "__global__ void first() {}")
    before = settled(with_pch)["uses"]
    for number, body in enumerate(bodies):
        assert build(with_pch, f"{number}.cu", body) == build(without_pch, f"{number}.cu", body)
    # A body that fails, or whose warning points into the preamble, is compiled without.
    assert settled(with_pch)["uses"] - before == min(len(bodies), 3)


def test_a_header_edited_under_a_live_pch_gives_the_new_result(start_daemon, tmp_path):
    daemon = start_daemon("--workers", 3)

    def build(offset):
        cli.write("k.cu", storing(f"VALUE + {offset}", before='#include "value.h"'))
        return stored_number(cli.build("k.cu", "--emit", "ptx").ptx)

    with Cli(tmp_path, socket=daemon.socket) as cli:
        for uses, value in enumerate([1000, 2000, 3000]):
            cli.write("value.h", f"{BULK}#define VALUE {value}\n")
            assert build(1) == value + 1
            assert settled(daemon)["uses"] == uses
            assert build(2) == value + 2  # also not the last value's, which was made with a PCH
            assert settled(daemon)["uses"] == uses + 1


def test_another_in_request_header_gets_no_stale_pch(with_pch):
    for value, offset in itertools.product([100, 200], [1, 2]):
        text = storing(f"VALUE + {offset}", before='#include "value.h"')
        source = {"data": text, "headers": {"value.h": f"{BULK}#define VALUE {value}\n"}}
        assert stored_number(with_pch.build(source, emit="ptx").ptx) == value + offset
        settled(with_pch)


@pytest.mark.parametrize(
    "header",
    [
        "#define SMALL\n",
        BULK + "inline __device__ const char *base() { return __BASE_FILE__; }\n",
        BULK + "inline __device__ const char *now() { return __TIME__; }\n",
    ],
    ids=["small", "names the source", "reads the clock"],
)
def test_none_is_kept_of_headers_that_would_not_pay_or_would_show(start_daemon, header):
    daemon = start_daemon("--workers", 3)
    for number in range(3):
        source = {"data": storing(number, before='#include "h.h"'), "headers": {"h.h": header}}
        daemon.build(source)
        assert settled(daemon)["uses"] == 0


def test_with_no_idle_worker_it_is_made_at_the_second_sight(start_daemon):
    daemon = start_daemon("--workers", 1)
    figures = []
    for number in range(3):
        daemon.build(storing(number, before=FP16))
        figures.append((settled(daemon)["made"], settled(daemon)["uses"]))
    assert figures == [(0, 0), (1, 0), (1, 1)]
    assert daemon.stats()["compiles"] == 3


def test_the_least_useful_leave_to_keep_them_within_their_bound_and_all_go_with_clear(start_daemon):
    daemon = start_daemon("--workers", 3, "--pch-size", "32M")
    values = itertools.count()

    def had_one(family):
        reply = daemon.build(storing(next(values), before=f"struct Family{family};\n{FP16}"))
        assert settled(daemon)["bytes"] <= 32 << 20
        return "no_pch" not in reply

    assert [had_one(0) for _ in range(4)] == [False, True, True, True]
    for family in range(1, 5):
        assert [had_one(family), had_one(family)] == [False, True]
    assert 0 < settled(daemon)["entries"] < settled(daemon)["made"] == 5
    assert had_one(0) and not had_one(1)
    daemon.call("clear")
    assert settled(daemon)["bytes"] == 0


def test_a_compile_whose_worker_dies_under_a_pch_is_made_without(start_daemon):
    daemon = start_daemon("--workers", 3)
    daemon.build(storing(1, before=FP16))
    settled(daemon)
    with daemon.connect() as connection:
        text = storing("VALUE", before=FP16 + ';\n#include "x.h"\n')
        connection.send_build(text, files=True, cwd="/no/such")
        assert "ask" in connection.receive()
        # All are stopped first, or the spare could begin the second try before it is killed too.
        signals = signal.SIGSTOP, signal.SIGKILL
        for number, pid in itertools.product(signals, jobs.worker_pids(daemon)):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        assert "x.h" in connection.reply().expect("compile_failed")["log"]
    assert settled(daemon)["entries"] == 0


def test_the_preload_shares_one_across_random_folders(with_pch, tmp_path):
    (tmp_path / "bulk.h").write_text(BULK)
    programs = [
        preload.compiling(
            storing(n, before='#include "bulk.h"'), "-I.", name=f"/tmp/random{n}/k{n}.cu"
        )
        for n in range(4)
    ]
    before = settled(with_pch)["uses"]
    got, _ = preload.answers(
        preload.caller(programs), preload.preloading(with_pch.socket, TMPDIR=None), cwd=tmp_path
    )
    assert got == preload.real_answers(programs, cwd=tmp_path)
    assert settled(with_pch)["uses"] - before == 3
