"""What can reach NVRTC's result without being in the request: the job's names, clock and files."""

import datetime
import json
import mmap
import re
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from harness import jobs, preload, processes, toolkits, users
from harness.files import TRUSTED_AFTER_SECONDS
from harness.paths import CUPJ_CLIENT, TOOLKIT, release_of
from harness.preload import NVRTC, compiling, real_answers, run_answers
from harness.programs import QUICK
from harness.sources import BULK, kernel, stored_number, storing

needs_pch = pytest.mark.skipif(release_of(TOOLKIT) < (12, 8), reason="no precompiled headers")

SUM = "__host__ __device__ constexpr int sum(const char *s) { return *s ? *s + sum(s + 1) : 0; }\n"
JOIN = "#define JOIN(a, b) a##b\n"


def showing(text, *options, **fields):
    """A compile whose last answer but one is its PTX."""
    return [*compiling(text, *options, **fields), ["whole", "PTX"]]


@pytest.mark.parametrize(
    "name", ["__FILE__", "__BASE_FILE__", "JOIN(__FI, LE__)", "__builtin_FILE()", "NAME"]
)
def test_a_value_computed_from_a_random_name_is_that_names(daemon, name):
    text = storing("value", f"{SUM}{JOIN}constexpr int value = sum({name});")
    paths = "/tmp/tmpaaaaaa/k.cu", "/tmp/tmpbbbbbb/k.cu"
    job = [showing(text, "-DNAME=__FILE__", name=path) for path in paths]
    got, expected = run_answers(daemon, job)[0], real_answers(job)
    assert got == expected
    if expected[0][1] == 0:  # some releases lack the builtin
        assert [stored_number(each[-2]) for each in got] == [sum(p.encode()) for p in paths]


def test_a_random_name_that_is_only_mentioned_costs_no_hit(start_daemon):
    text = storing(1, "// __FILE__\n#define UNUSED __FILE__")
    job = [compiling(text, name=f"/tmp/tmp{letter * 6}/k.cu") for letter in "ab"]
    assert run_answers(start_daemon(), job)[1] == ["by the daemon (miss)", "by the daemon (memory)"]


def test_a_source_with_nothing_external_gets_internal_names_of_nvrtcs_own_form(start_daemon):
    text = "namespace { struct A; } template <class T> __global__ void k() {}"
    job = [compiling(text, name=f"/tmp/tmp{letter * 6}/k.cu", names=["k<A>"]) for letter in "ab"]
    got, routes = run_answers(start_daemon(), job)
    for answers in *got, *real_answers(job):
        assert re.search(r"_GLOBAL__N__00000000_4_k_cu_[0-9a-f]{8}_\d{2,8}A", answers[-2][1])
    assert routes == ["by the daemon (miss)", "by the daemon (memory)"]


@pytest.mark.parametrize("hours", [-11, 13])
def test_the_date_and_time_are_those_of_the_jobs_time_zone(cli, hours):
    def now():
        return datetime.datetime.now(datetime.timezone(datetime.timedelta(hours=hours))).hour

    cli.variables |= {**preload.sanitizer_variables(), "TZ": f"ZONE{-hours}"}
    cli.variables["LD_LIBRARY_PATH"] = NVRTC.parent
    text = storing("(JOIN(__TI, ME__)[0] - '0') * 10 + JOIN(__TI, ME__)[1] - '0'", JOIN)
    before, done = now(), cli.run("run", "--require", "--", *preload.caller([showing(text)]))
    assert stored_number(json.loads(done.stdout)[0][-2]) in (before, now())


def test_a_header_behind_a_link_and_two_dots_is_taken_as_nvrtc_takes_it(daemon, tmp_path):
    (tmp_path / "far/deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/deep")
    (tmp_path / "far/n.h").write_text("#pragma once\n#undef N\n#define N 2\n")
    text = storing("N", f'#include "n.h"\n#include "{tmp_path}/link/../n.h"')
    job = [showing(text, headers={"n.h": "#pragma once\n#define N 1\n"})]
    assert run_answers(daemon, job, cwd=tmp_path)[0] == real_answers(job, cwd=tmp_path)


@pytest.mark.parametrize("target", ["/dev/null", "odd.h"], ids=["a device", "a loop"])
def test_a_header_that_is_no_file_gets_nvrtcs_own_reason(daemon, tmp_path, target):
    (tmp_path / "odd.h").symlink_to(target)
    job = [compiling('#include "odd.h"', "-I.")]
    assert run_answers(daemon, job, cwd=tmp_path)[0] == real_answers(job, cwd=tmp_path)


@needs_pch
@pytest.mark.parametrize(
    ("header", "opening", "body"),
    [
        (JOIN + "constexpr int n = sizeof JOIN(__BASE, _FILE__);", "", "*x = n;"),
        (
            '#undef assert\n#define assert(x) _Pragma("nv_diag_suppress 177")',
            '__device__ void f() { assert(1); }\n#include "last.h"',
            "int unused;",
        ),
        (
            '#undef __host__\n#define __host__ _Pragma("nv_diag_error 177")',
            '__host__ __device__ void f() {}\n#include "last.h"',
            "int unused;",
        ),
    ],
    ids=["the source's name", "assert as a pragma", "a qualifier as a pragma"],
)
def test_a_header_that_a_pch_would_change_gives_the_plain_result(
    start_daemon, tmp_path, header, opening, body
):
    daemon = start_daemon()
    (tmp_path / "big.h").write_text(f"{BULK}{header}\n")
    (tmp_path / "last.h").write_text("\n")
    for number in range(1, 4):
        text = kernel(f"x[1] = {number}; {body}", f'#include "big.h"\n{opening}')
        job = [compiling(text, "-I.", name="k" * number + ".cu")]
        assert run_answers(daemon, job, cwd=tmp_path)[0] == real_answers(job, cwd=tmp_path)
        jobs.settled(daemon)


@pytest.mark.parametrize("changed", ["libnvrtc.so", "libnvrtc-builtins.so"])
def test_a_library_with_the_daemons_build_id_and_other_bytes_is_not_taken_for_it(
    start_daemon, tmp_path, changed
):
    release = toolkits.release("12.8")
    daemon, original = start_daemon(toolkits=[release]), toolkits.nvrtc_of(release)
    edits = {
        "libnvrtc.so": (b"Cuda compilation", b"Coda compilation"),
        "libnvrtc-builtins.so": (b"cudaErrorNotReady = 600", b"cudaErrorNotReady = 601"),
    }
    for path in original.parent.glob("libnvrtc*.so.12*"):
        copy = Path(shutil.copy(path, tmp_path))
        if path.name.startswith(changed):
            copy.write_bytes(copy.read_bytes().replace(*edits[changed]))
    job, nvrtc = [showing(storing("cudaErrorNotReady"))], tmp_path / original.name
    before = run_answers(daemon, job, original, ["--require"])[0]
    assert run_answers(daemon, job, nvrtc, ["--require"])[0] == real_answers(job, nvrtc) != before


def both_compilers(job, *wrapper):
    """What kernel.cu stores, by `build` and by nvcc."""
    build = "build", "--arch=sm_90", "--emit=ptx", "-Iinclude", "kernel.cu", "-o", "built.ptx"
    nvcc = "run", "--", toolkits.nvcc_program(), *QUICK, "-Iinclude", "kernel.cu"
    for words in build, nvcc:
        assert job.run_plainly(*wrapper, CUPJ_CLIENT, *words).status == 0
    return [stored_number((job.folder / name).read_text()) for name in ("built.ptx", "kernel.ptx")]


@pytest.mark.parametrize("place", [None, "/dev/shm"], ids=["on disk", "in memory"])
def test_an_edit_through_a_mapping_that_was_written_before_is_seen(job, place):
    job.write_kernel()
    with tempfile.TemporaryDirectory(dir=place or job.folder) as folder:
        (job.folder / "include").symlink_to(folder)
        header = job.write("include/value.h", "#define VALUE 0\n")
        with header.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            for digit in b"12":
                mapping[-2] = digit
                wait_until_old(header)
                assert both_compilers(job) == [int(chr(digit))] * 2


def wait_until_old(path):
    """On a file system with whole seconds, that takes two."""
    changed = path.stat().st_ctime
    age = TRUSTED_AFTER_SECONDS if changed % 1 else 2.1
    processes.wait_until(lambda: time.time() > changed + age, "the file is old")


def test_images_that_agree_in_device_inode_size_and_times_are_told_apart(job):
    job.write_kernel()
    (job.folder / "include").mkdir()
    for number in 1, 2:
        tree, image = job.write("tree/value.h", f"#define VALUE {number}").parent, f"{number}.img"
        processes.output_of("mksquashfs", tree, job.folder / image, "-all-time", 1, "-quiet")
        mounted = users.with_mount("-o", "loop,ro", job.folder / image, job.folder / "include")
        assert both_compilers(job, *mounted) == [number] * 2
