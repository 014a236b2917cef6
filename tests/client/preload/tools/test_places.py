"""A run of nvcc hits in another place, and gives what a plain run gives there."""

import itertools
import os
import re
import shlex
import signal

import pytest

from harness import processes, toolkits
from harness.programs import FINISHED, HIT, MISS, QUICK, Job, library_from, with_pinned_pid
from harness.sources import CHECK, EMPTY_PTX, kernel, new_kernel, storing
from harness.users import new_tenant

DEVICE = "__attribute__((device))"
PLAIN = kernel("int unused; *x = twice(*x);", before='#include "twice.h"')
INTERNAL = f"namespace {{ {DEVICE} int count; }}\n" + PLAIN.replace("twice(*x)", "twice(count++)")
NO_EXTERNAL_NAME = INTERNAL.replace('extern "C"', "template <int>") + (
    "static void use() { (void)kernel<1>; }\n"
)
CHECKED = 'extern "C" void TVMFFIBacktrace(const char *, int);\n' + (
    PLAIN + "void check() { TVMFFIBacktrace(__FILE__, __LINE__); }\n"
)

HASHED = """constexpr unsigned hash(const char *s) { return *s ? hash(s + 1) * 31 + *s : 0; }
template <class T> constexpr unsigned id() { return hash(__PRETTY_FUNCTION__); }
namespace { struct Own; }
unsigned own_id() { constexpr unsigned number = id<Own>(); return number; }
"""
SHORT_NAME = "namespace { int add_2d(int x) { return x; } }" + "int main() { return add_2d(1); }"

moments = itertools.count(10**9)


@pytest.fixture(params=[toolkits.nvcc_program, toolkits.other_nvcc], ids=["own", "other"])
def nvcc(request):
    return request.param()


@pytest.fixture
def compile_in(daemon, tmp_path):
    """Writes a source into a folder, compiles it, and gives the route once a plain run agrees.
    A source that is written anew gets a new time."""
    variables = {"CUPJ_TENANT_FILE": new_tenant(tmp_path), **with_pinned_pid(tmp_path)}

    def outcome(runner, job, command):
        run = runner(*command)
        assert run.status == 0, run.stderr
        made = {path.name: path.read_bytes() for path in sorted(job.folder.glob("out*"))}
        for name in made:
            (job.folder / name).unlink()
        return run, {name: re.sub(rb"tmpxft_\w{17}", b"", data) for name, data in made.items()}

    def compile_it(folder, nvcc, options, text, name="kernel.cu", relative=False):
        job = Job(daemon.socket, tmp_path / folder / ("" if relative else "build"))
        job.variables |= variables
        job.folder.mkdir(parents=True, exist_ok=True)
        source = tmp_path / folder / name
        if not source.exists():
            header = f"static inline {DEVICE} float twice(float x) {{ return 2 * x + 1; }}\n"
            for path, content in (source, text), (source.with_name("twice.h"), header):
                os.utime(job.write(path, content), (next(moments),) * 2)
        quick = QUICK[1:2] if re.search(r"-d?c\b", options) else QUICK[1:]
        words = *quick, *shlex.split(options), name if relative else source
        command = nvcc, *words, "-o", job.folder / f"out{'_long' * 40}.code"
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


@pytest.mark.parametrize("text", [HASHED, SHORT_NAME], ids=["hashed", "after a short name"])
def test_an_unnamed_namespace_of_the_hosts_is_named_for_its_place(compile_in, text):
    words = toolkits.nvcc_program(), "-c", text
    assert [compile_in(folder, *words) for folder in "ab"] == [MISS, FINISHED]


@pytest.mark.parametrize(
    ("header", "use", "route"),
    [
        ("int checked(float x) { CHECK(x); return 1; }", "checked(*x)", HIT),
        ("int checked(int x = (CHECK(0), 1)) { return x; }", "checked()", MISS),
        ("int checked();", "(CHECK(*x), 1)", MISS),
    ],
    ids=["in a header", "in a default argument", "in the source"],
)
def test_an_assert_counts_only_if_it_names_what_moves(compile_in, tmp_path, header, use, route):
    (tmp_path / "check.h").write_text(f"{CHECK} inline {DEVICE} {header}")
    text = kernel(f"*x = {use};", before="#include <check.h>")
    words = toolkits.nvcc_program(), f"-cubin -I{tmp_path}", text
    assert [compile_in(folder, *words) for folder in "ab"] == [MISS, route]


def test_a_long_path_in_a_check_moves_whole(compile_in):
    """cudafe++ cuts it into pieces."""
    folders = [f"{name}/{'long' * 50}" for name in ("a", "bb")]
    words = toolkits.nvcc_program(), "-c", CHECKED
    assert [compile_in(folder, *words) for folder in folders] == [MISS, FINISHED]


def test_an_object_with_no_external_name_hits_when_its_source_is_written_again(job):
    def compile_at(moment):
        os.utime(job.write("k.cu", NO_EXTERNAL_NAME), (moment, moment))
        run = job.run(toolkits.nvcc_program(), "-c", "-Xptxas=-v", job.folder / "k.cu")
        return run.route, (run.stderr, (job.folder / "k.o").read_bytes())

    job.write("twice.h", "static __device__ float twice(float x) { return 2 * x; }")
    (first, made), (second, served) = compile_at(10**9), compile_at(10**9 + 1)
    assert (first, second, served) == (MISS, HIT, made)


def test_an_object_hits_from_another_build_folder(job):
    source, root = job.write("src/k.cu", new_kernel()), job.folder
    for folder, route in ("debug", MISS), ("release", HIT):
        job.folder = job.variables["PWD"] = job.write(root / folder / "Makefile", "").parent
        assert job.run(toolkits.nvcc_program(), "-c", source, "-o", f"{folder}.o").route == route


def test_objects_of_one_source_with_no_external_name_link_together(job):
    """Their symbols differ only by the tag that has nvcc's process id."""
    text = "namespace { __global__ void k() {} int started = (k<<<1, 1>>>(), 0); }"
    source, root, objects = job.write("k.cu", text), job.folder, []
    for folder, name, route in ("p", "a.o", MISS), ("p", "b.o", MISS), ("q", "a.o", FINISHED):
        job.folder = job.write(root / folder / "Makefile", "").parent
        objects.append(job.folder / name)
        assert job.run(toolkits.nvcc_program(), "-c", source, "-o", objects[-1]).route == route
    processes.output_of("ld", "-r", *objects, "-o", root / "all.o")


def test_a_finish_that_would_print_otherwise_is_a_whole_compile(compile_in):
    text = CHECKED.replace("__LINE__); }", "1); unsigned u = 1; int i = 2; if (u < i) u++; }")
    words = toolkits.nvcc_program(), "-c -Xcompiler=-Wall", text
    assert [compile_in(folder, *words) for folder in ("a", "b", "longer")] == [MISS, FINISHED, MISS]


def test_a_finish_that_is_killed_has_listed_the_headers(job):
    """Otherwise make would take the old object for new."""
    text = """#include <errno.h>
        #include <signal.h>
        #include <string.h>
        #include <sys/syscall.h>
        long syscall(long, ...);
        __attribute__((constructor)) static void end(void) {
            if (!strcmp(program_invocation_short_name, "as") &&
                !syscall(SYS_unlinkat, -100, "end", 0))
                kill(0, SIGKILL);
        }"""
    scratch = job.write("scratch/.keep", "").parent
    job.variables |= {"LD_PRELOAD": library_from(job.folder / "end.so", text), "TMPDIR": scratch}
    lists = []
    for folder, status in ("a", 0), ("b", -signal.SIGKILL):
        job.write(f"{folder}/twice.h", "static __device__ float twice(float x) { return x; }")
        source = job.write(f"{folder}/k.cu", INTERNAL)
        assert job.run(toolkits.nvcc_program(), "-c", "-MD", source).status == status
        lists.append((job.folder / "k.d").read_text().replace(str(source.parent), ""))
        job.write("end", "")
    assert "twice.h" in lists[0] == lists[1]


def agrees(job, *command, files=("out",)):
    """Whether a run leaves the files that a plain run does."""
    seen = [
        (runner(*command), [(job.folder / name).read_bytes() for name in files])
        for runner in (job.run, job.run_plainly)
    ]
    return seen[0] == seen[1]


def test_a_dependency_file_has_this_runs_target(job):
    nvcc = toolkits.nvcc_program(), *QUICK, "-MD", "-MF", "out"
    for name in "a", "b":
        source = job.write(f"{name}.cu", storing(1, f"// {job.folder.name[::-1]}"))
        assert agrees(job, *nvcc, source)
        assert agrees(job, *nvcc, source, "-MT", "a.x out", "-o", f"{name}.x")


def test_a_system_header_is_spelled_by_its_real_path_only_where_that_is_shorter(job):
    library = job.write("third_party_lib/value.h", "#define VALUE 1").parent
    for name in "a", "a_much_longer_checkout_name":
        source = job.write(f"{name}/k.cu", storing("VALUE", "#include <value.h>"))
        (link := source.with_name("dep")).symlink_to(library)
        options = "-MD", "-MF", "out", "-isystem", link
        assert agrees(job, toolkits.nvcc_program(), *QUICK, *options, source)


@pytest.mark.parametrize(
    ("before", "runs"),
    [
        ("", [("a", "a", "k.cu"), ("b", "b/", "k.cu"), ("a", "a", "k.cu")]),
        ("// the other way", [("b", "b/", "k.cu"), ("a", "a", "k.cu")]),
        ('#line 9 "k.cu"', [("a", "a", "{}/a/k.cu"), ("b/build", "b/build", "{}/b/k.cu")]),
    ],
    ids=["a slash after $PWD", "in the first run", "a #line"],
)
def test_line_information_follows_the_current_folder_as_it_is_spelled(job, before, runs):
    root = job.folder
    for folder in "a", "b", "b/build":
        job.write(f"{folder}/k.cu", storing(1, before))
    for folder, spelled, source in runs:
        job.folder, job.variables["PWD"] = root / folder, f"{root}/{spelled}"
        words = *QUICK, "-lineinfo", source.format(root), "-o", "out"
        assert agrees(job, toolkits.nvcc_program(), *words)


def test_an_environment_beside_the_source_costs_no_hit(job):
    root = job.folder
    for folder, route in ("a", MISS), ("b", HIT):
        job.folder = root / folder
        job.variables["PATH"] = f"{job.folder}/.venv/bin:/usr/bin"
        job.write_kernel(1, before=f"// {root.name[::-1]}")
        assert job.compile() == (route, 1)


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


@pytest.mark.parametrize(("stated", "route"), [("", HIT), (f", {10**9}, 5", None)])
def test_ptxas_records_the_time_that_a_source_has_now_or_the_ptx_states(job, stated, route):
    python = job.write("kernel.py", "pass\n")
    text = f'.file 1 "{python}"{stated}\n.visible .entry k() {{\n.loc 1 1 0\nret;\n}}\n'
    source = job.write("k.ptx", EMPTY_PTX + text)
    command = toolkits.ptxas_program(), "-lineinfo", "-arch=sm_90", source, "-o", "out"
    for moment in 10**9, 5, 10**9 + 5:
        os.utime(python, (moment, moment))
        assert agrees(job, *command)
    os.utime(python, (10**9 + 6,) * 2)
    assert route in (job.run(*command).route, None)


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


def test_what_killed_runs_with_the_same_pid_have_left_costs_nothing(job, nvcc):
    """The preload leaves their files just before a program learns its pid. A socket stands for
    another user's file, since not even root can open it."""
    scratch = job.write("scratch/.keep", "").parent
    text = f"""#include <stdio.h>
        #include <sys/stat.h>
        #include <sys/syscall.h>
        long syscall(long, ...);
        int getpid(void) {{
            const char *ends[] = {{"0", "0-1", "0-2.cpp", "0-6_k.ptx", "2-6_k.ptx", "1"}};
            int pid = syscall(SYS_getpid);
            for (int i = 0; i < 6; i++) {{
                char path[4096];
                sprintf(path, "{scratch}/tmpxft_%08x_0000000%s", pid, ends[i]);
                syscall(SYS_mknodat, -100, path, (i < 5 ? S_IFREG : S_IFSOCK) | 0644, 0);
            }}
            return pid;
        }}"""
    job.variables |= {"LD_PRELOAD": library_from(job.folder / "left.so", text), "TMPDIR": scratch}
    unit = f"namespace {{ {DEVICE} int n; }}" + kernel("*x = n++;")
    for folder, route in ("a", MISS), ("b", FINISHED), ("b", HIT):
        command = nvcc, "-fatbin", *QUICK[1:], job.write(f"{folder}/k.cu", unit)
        run = job.run(*command)
        assert (run.status, run.stderr, run.route) == (0, "", route)
        ours = (job.folder / "k.fatbin").read_bytes()
        assert job.run_plainly(*command) == run
        assert (job.folder / "k.fatbin").read_bytes() == ours
    # ptxas makes temporary files only for PTX with no function.
    ptxas = nvcc.with_name("ptxas"), "-arch=sm_90", job.write("k.ptx", EMPTY_PTX)
    assert [job.run(*ptxas).route for _ in range(2)] == [MISS, HIT]


def test_a_finish_keeps_its_names_from_another_containers_nvcc_with_the_same_pid(job, nvcc):
    """The preload plays that one, and claims the first free names just as ours starts."""
    scratch = job.write("scratch/.keep", "").parent
    text = f"""#include <errno.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/stat.h>
        #include <sys/syscall.h>
        long syscall(long, ...);
        __attribute__((constructor)) static void claim(void) {{
            char path[4096];
            for (int i = 0; !strcmp(program_invocation_short_name, "nvcc"); i++) {{
                sprintf(path, "{scratch}/tmpxft_%08lx_%08x", syscall(SYS_getpid), i);
                if (!syscall(SYS_mknodat, -100, path, S_IFREG | 0400, 0))
                    break;
            }}
        }}"""
    job.variables |= {"LD_PRELOAD": library_from(job.folder / "rival.so", text), "TMPDIR": scratch}
    unit = f"namespace {{ {DEVICE} int n; }}" + kernel("*x = n++;")
    for folder, route in ("a", MISS), ("b", FINISHED):
        run = job.run(nvcc, "-fatbin", *QUICK[1:], job.write(f"{folder}/k.cu", unit))
        assert (run.status, run.stderr, run.route) == (0, "", route)
    assert {path.stat().st_mode & 0o777 for path in scratch.glob("tmpxft_*")} == {0o400}
