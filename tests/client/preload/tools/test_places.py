"""A run of nvcc hits in another place, and gives what a plain run gives there."""

import itertools
import os
import re
import shlex

import pytest

from harness import processes, toolkits
from harness.programs import FINISHED, HIT, MISS, QUICK, Job, library_from, with_pinned_pid
from harness.sources import EMPTY_PTX, kernel, storing

DEVICE = "__attribute__((device))"
PLAIN = kernel("int unused; *x = twice(*x);", before='#include "twice.h"')
INTERNAL = f"namespace {{ {DEVICE} int count; }}\n" + PLAIN.replace("twice(*x)", "twice(count++)")
NO_EXTERNAL_NAME = INTERNAL.replace('extern "C"', "template <int>") + (
    "static void use() { (void)kernel<1>; }\n"
)
CHECKED = 'extern "C" void TVMFFIBacktrace(const char *, int);\n' + (
    PLAIN + "void check() { TVMFFIBacktrace(__FILE__, __LINE__); }\n"
)

moments = itertools.count(10**9)


@pytest.fixture(params=[toolkits.nvcc_program, toolkits.other_nvcc], ids=["own", "other"])
def nvcc(request):
    return request.param()


@pytest.fixture
def compile_in(start_daemon, tmp_path):
    """Writes a source into a folder, compiles it, and gives the route once a plain run agrees.
    A source that is written anew gets a new time."""
    socket, pinned = start_daemon().socket, with_pinned_pid(tmp_path)

    def outcome(runner, job, command):
        run = runner(*command)
        assert run.status == 0, run.stderr
        made = {path.name: path.read_bytes() for path in sorted(job.folder.glob("out*"))}
        for name in made:
            (job.folder / name).unlink()
        return run, {name: re.sub(rb"tmpxft_\w{8}", b"", data) for name, data in made.items()}

    def compile_it(folder, nvcc, options, text, name="kernel.cu", relative=False):
        job = Job(socket, tmp_path / folder / ("" if relative else "build"))
        job.variables |= pinned
        job.folder.mkdir(parents=True, exist_ok=True)
        source = tmp_path / folder / name
        if not source.exists():
            header = f"static inline {DEVICE} float twice(float x) {{ return 2 * x + 1; }}\n"
            for path, content in (source, text), (source.with_name("twice.h"), header):
                os.utime(job.write(path, content), (next(moments),) * 2)
        quick = QUICK[1:2] if re.search(r"-d?c\b", options) else QUICK[1:]
        words = *quick, *shlex.split(options), name if relative else source
        command = nvcc, *words, "-o", job.folder / "out.code"
        ours = outcome(job.run, job, command)
        assert ours == outcome(job.run_plainly, job, command)
        return ours[0].route

    return compile_it


@pytest.mark.parametrize(
    ("options", "text", "routes"),
    [
        ("-cubin -Xptxas=--warn-on-spills", NO_EXTERNAL_NAME, [HIT, HIT, HIT]),
        ("-ptx -lineinfo", NO_EXTERNAL_NAME, [HIT, HIT, HIT]),
        ("-cubin -lineinfo", INTERNAL, [HIT, FINISHED, FINISHED]),
        ("-c -MD", PLAIN, [HIT, HIT, HIT]),
        ("-c -MD -Xfatbin=-compress-all", CHECKED, [FINISHED, FINISHED, HIT]),
        ("-fatbin -lineinfo -Xfatbin=-compress-all", NO_EXTERNAL_NAME, [FINISHED, FINISHED, HIT]),
    ],
    ids=[
        "DeepGEMM",
        "PTX with lines",
        "TileLang",
        "an object",
        "FlashInfer",
        "a fatbin",
    ],
)
def test_it_hits_in_a_folder_of_the_same_length_and_of_another(
    compile_in, nvcc, options, text, routes
):
    folders = "home/ann", "home/bob", "home/b@example.org", "home/b@example.org"
    assert [compile_in(folder, nvcc, options, text) for folder in folders] == [MISS, *routes]


@pytest.mark.parametrize("relative", [False, True])
def test_a_source_that_shows_no_name_hits_under_any(compile_in, relative):
    places = ("one", "kernel.cu"), ("my project", "k.cu"), ("caf\u00e9", "tmpxxxxxx.cu")
    words = toolkits.nvcc_program(), "-cubin", PLAIN
    routes = [compile_in(folder, *words, name, relative) for folder, name in places]
    assert routes == [MISS, HIT, HIT]


def test_line_information_has_the_folder_of_a_relative_source(compile_in):
    words = toolkits.nvcc_program(), "-cubin -lineinfo", INTERNAL, "kernel.cu", True
    routes = [compile_in(folder, *words) for folder in ("one", "two", "caf\u00e9")]
    assert routes == [MISS, HIT, MISS]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("-c", PLAIN + "const char *where = __FILE__;\nint size = sizeof __FILE__;"),
        ("-c -Xcompiler=-ffile-prefix-map=/=/x/", CHECKED),
        ("-c -x c++", "int size = sizeof __FILE__;"),
        ("-cubin -Xptxas=-c", INTERNAL),
    ],
    ids=["__FILE__", "a map of paths", "no CUDA", "linked later"],
)
def test_what_cannot_be_rewritten_hits_only_in_its_own_place(compile_in, options, text):
    words = toolkits.nvcc_program(), options, text
    assert [compile_in(folder, *words) for folder in ("a", "bb", "a")] == [MISS, MISS, HIT]


def test_a_header_in_the_sources_folder_that_an_option_leads_to_stays_behind(job):
    def stored_by(folder):
        job.write(f"{folder}/value.h", "#define VALUE 1")
        source = job.write(f"{folder}/k.cu", storing("VALUE", "#include <first/value.h>"))
        job.run(toolkits.nvcc_program(), *QUICK, f"-I{job.folder}", source)
        return re.search(r"stores (\d+)", (job.folder / "k.ptx").read_text())[1]

    assert stored_by("first") == "1"
    job.write("first/value.h", "#define VALUE 2")
    assert stored_by("second") == "2"


def test_one_text_beside_many_headers_has_a_result_for_each(job):
    def route(number):
        job.folder = root / f"module{number}"
        job.write("settings.h", f"#define VALUE {number}")
        job.write_kernel(before='#include "settings.h"')
        return job.compile()[0]

    root = job.folder
    assert [route(number) for number in [*range(9)] * 2] == [MISS] * 9 + [HIT] * 9


def test_ptxas_records_the_time_that_a_source_has_now(job):
    python = job.write("kernel.py", "pass\n")
    named = f'{EMPTY_PTX}.file 1 "{python}"\n.visible .entry k() {{\n.loc 1 1 0\nret;\n}}\n'
    command = toolkits.ptxas_program(), "-lineinfo", "-arch=sm_90", job.write("k.ptx", named)
    for moment, route in (10**9, MISS), (10**9 + 5, HIT), (5, None):
        os.utime(python, (moment, moment))
        assert route in (job.run(*command, "-o", "ours").route, None)
        job.run_plainly(*command, "-o", "plain")
        assert (job.folder / "ours").read_bytes() == (job.folder / "plain").read_bytes()


def test_relocatable_units_of_equal_text_from_two_paths_link_together(job, nvcc):
    text = "static __device__ int n; static __global__ void k() { n++; }\n"
    text += "static void *keep __attribute__((used)) = (void *)k;"
    sources = [job.write(f"{folder}/unit.cu", text) for folder in "ab"]
    for route in MISS, HIT:
        for source in sources:
            output = source.with_suffix(".o")
            assert job.run(nvcc, "-dc", "-arch=sm_90", source, "-o", output).route == route
        objects = [source.with_suffix(".o") for source in sources]
        processes.output_of("ld", "-r", *objects, "-o", job.folder / "both.o")
        links = "-dlink", "-arch=sm_90", "--cudadevrt=none", *objects
        assert job.run_plainly(nvcc, *links).status == 0


def test_a_finish_that_fails_is_followed_by_a_whole_compile(job):
    """The preload fails the first fatbinary that finds the file `fail`."""
    text = """#include <errno.h>
        #include <string.h>
        #include <sys/syscall.h>
        long syscall(long, ...);
        __attribute__((constructor)) static void fail(void) {
            if (!strcmp(program_invocation_short_name, "fatbinary") &&
                !syscall(SYS_unlinkat, -100, "fail", 0))
                syscall(SYS_exit_group, 1);
        }"""
    scratch = job.write("scratch/.keep", "").parent
    job.variables |= {"LD_PRELOAD": library_from(job.folder / "fail.so", text), "TMPDIR": scratch}
    unit = f"namespace {{ {DEVICE} int n; }}" + kernel("*x = n++;")
    for folder, route in ("a", MISS), ("b", FINISHED), ("c", MISS):
        if folder == "c":
            job.write("fail", "")
        source = job.write(f"{folder}/k.cu", unit)
        run = job.run(toolkits.nvcc_program(), "-fatbin", *QUICK[1:], source)
        assert (run.status, run.stderr, run.route) == (0, "", route)
    assert [path.name for path in scratch.iterdir()] == [".keep"]
