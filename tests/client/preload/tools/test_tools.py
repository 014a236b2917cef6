"""Under `run`, nvcc and ptxas do what they do without it, and do it once."""

import re
import secrets
import shlex
import shutil
import signal

import pytest

from harness import processes, toolkits
from harness.paths import BUILD, CUPJ_CLIENT
from harness.preload import routes
from harness.programs import HIT, MISS, QUICK, Job, Run, signal_group
from harness.sources import EMPTY_PTX, kernel, new_kernel, stored_number, storing

WARNS = kernel("int unused; *x = VALUE;", before="#include <value.h>")
PTX = EMPTY_PTX + ".visible .entry k() { ret; }\n"

# TMP is a new folder with a random name, which is the current one too.
PTXAS_LINES = {
    "Triton": ("-lineinfo -v --gpu-name=sm_90a TMP.ptx -o TMP.ptx.o", "TMP.ptx", "TMP.ptx.o"),
    "Triton 3.9": (
        "-lineinfo -v --regAllocOptLevel=2 --gpu-name=sm_90a TMP.ptx -o TMP.ptx.o",
        "TMP.ptx",
        "TMP.ptx.o",
    ),
    "in a domain user's home": ("-v -arch=sm_90a a@b/TMP.ptx -o TMP.o", "a@b/TMP.ptx", "TMP.o"),
    "JAX": ("TMP-a -o TMP-b -arch=sm_90a --warn-on-spills", "TMP-a", "TMP-b"),
}
NVCC_LINES = {
    "PyCUDA": ("--cubin -arch sm_90 -IDIR kernel.cu", "kernel.cubin"),
    "DeepGEMM": (
        "kernel.cu -cubin -o kernel.cubin -std=c++20 --ptxas-options=--register-usage-level=10 "
        "-IDIR --gpu-architecture=sm_90a --compiler-options=-fPIC,-O3 -O3 --expt-relaxed-constexpr",
        "kernel.cubin",
    ),
}
FLASHINFER = (
    "--generate-dependencies-with-compile -MF k.o.d -isystem DIR "
    "-gencode=arch=compute_90,code=sm_90 -c kernel.cu -o k.o"
)


@pytest.fixture(params=[toolkits.nvcc_program, toolkits.other_nvcc], ids=["own", "other"])
def nvcc(request):
    return request.param()


@pytest.fixture
def in_new_folder(daemon, tmp_path):
    """Gives a job in a folder with a random name, which has a kernel.cu."""
    Job(daemon.socket, tmp_path).write("include/value.h", "#define VALUE 3\n")

    def make(name, text=WARNS):
        job = Job(daemon.socket, tmp_path / f"tmp{name * 8}")
        job.write("kernel.cu", text)
        return job

    return make


def spell(line, job):
    line = line.replace("TMP", str(job.folder)).replace("DIR", str(job.folder.parent / "include"))
    return shlex.split(line)


def outcome(runner, job, program, line, *outputs):
    """A run, and the files that it makes, which are then removed."""
    run = runner(program, *spell(line, job))
    assert run.status == 0, run.stderr
    paths = [job.folder / spell(output, job)[0] for output in outputs]
    files = [path.read_bytes() for path in paths]
    for path in paths:
        path.unlink()
    return run, files


def untimed(run):
    return re.sub(r"Compile time = \S+", "", run.stdout + run.stderr)


@pytest.mark.parametrize("user", PTXAS_LINES)
@pytest.mark.parametrize("release", [None, "12.1", "12.8"])
def test_a_hit_of_ptxas_under_new_names_equals_a_plain_run(in_new_folder, user, release):
    ptxas = toolkits.ptxas_program()
    if release:
        ptxas = toolkits.release(release) / "nvidia/cuda_nvcc/bin/ptxas"
    if user == "Triton 3.9" and re.search(r"release 12\.[01],", processes.output_of(ptxas, "-V")):
        pytest.skip("this ptxas has no --regAllocOptLevel")
    line, source, output = PTXAS_LINES[user]
    results = []
    for job in in_new_folder("a"), in_new_folder("bb"):
        job.write(spell(source, job)[0], PTX.replace("sm_90", "sm_90a"))
        results.append(outcome(job.run, job, ptxas, line, output))
    (miss, made), (hit, served) = results
    plain, files = outcome(job.run_plainly, job, ptxas, line, output)
    assert (miss.route, hit.route) == (MISS, HIT)
    assert (hit, served, untimed(hit)) == (miss, files, untimed(plain))
    assert made == files


@pytest.mark.parametrize("user", NVCC_LINES)
def test_a_hit_of_nvcc_in_a_new_folder_equals_a_plain_run(in_new_folder, nvcc, user):
    first, second = in_new_folder("a"), in_new_folder("b")
    miss = outcome(first.run, first, nvcc, *NVCC_LINES[user])
    hit = outcome(second.run, second, nvcc, *NVCC_LINES[user])
    assert (miss[0].route, hit[0].route) == (MISS, HIT)
    assert "unused" in hit[0].stderr
    assert miss == hit == outcome(second.run_plainly, second, nvcc, *NVCC_LINES[user])


def test_a_hit_gives_an_object_and_its_dependency_file(in_new_folder, nvcc):
    def comparable(result):
        """nvcc puts its pid into the object."""
        run, [code, dependencies] = result
        return run, re.sub(rb"tmpxft_\w{17}", b"", code), dependencies

    job = in_new_folder("a")
    runners = job.run_plainly, job.run, job.run
    plain, miss, hit = (outcome(each, job, nvcc, FLASHINFER, "k.o", "k.o.d") for each in runners)
    assert (miss[0].route, hit[0].route) == (MISS, HIT)
    assert hit == miss
    assert comparable(hit) == comparable(plain)


@pytest.mark.parametrize("phase", ["-ptx", "-fatbin"])
def test_a_log_names_this_runs_random_paths(in_new_folder, phase):
    line = f"{phase} {shlex.join(QUICK[1:])} -IDIR TMP/kernel.cu -o TMP/out"
    nvcc, first, second = toolkits.nvcc_program(), in_new_folder("a"), in_new_folder("b")
    outcome(first.run, first, nvcc, line, "out")
    hit = outcome(second.run, second, nvcc, line, "out")
    assert hit[0].route == HIT
    assert f"{second.folder}/kernel.cu(2): warning" in hit[0].stderr
    assert hit == outcome(second.run_plainly, second, nvcc, line, "out")


@pytest.mark.parametrize("phase", ["-ptx", "-cubin", "-fatbin -Xfatbin=-compress-all"])
@pytest.mark.parametrize("name", ["name[] = __FILE__", "const *name = __builtin_FILE()"])
def test_code_that_shows_a_random_name_is_tied_to_it(in_new_folder, phase, name):
    """The preprocessor's output shows a __FILE__. Only the code shows the other."""
    text = f"__attribute__((device)) char {name};" + kernel("*x = name[int(*x)];")
    line = f"{phase} {shlex.join(QUICK[1:])} TMP/kernel.cu -o out"
    nvcc, first, second = toolkits.nvcc_program(), *(in_new_folder(n, text) for n in "ab")
    results = [outcome(job.run, job, nvcc, line, "out") for job in (first, second, first)]
    assert [run.route for run, _ in results] == [MISS, MISS, HIT]
    assert results[0] == results[2] != results[1]


def test_a_value_that_is_computed_from_a_random_name_is_tied_to_it(in_new_folder, nvcc):
    line = f"{shlex.join(QUICK)} TMP/kernel.cu -o out"
    for name in "ab":
        job = in_new_folder(name, storing('__FILE__[sizeof __FILE__ - sizeof "x/kernel.cu"]'))
        _, [ptx] = outcome(job.run, job, nvcc, line, "out")
        assert stored_number(ptx.decode()) == ord(name)


def test_an_object_is_made_for_its_own_name_and_replaces_the_old_file(job):
    job.write("k.cu", "int f() { return 1; }")
    command = toolkits.nvcc_program(), "-c", "k.cu", "-Xcompiler=-fprofile-generate", "-o"
    for name, route in ("a", MISS), ("b", MISS), ("b", HIT):
        with job.write(f"{name}.o", "old").open() as old:
            assert (job.run(*command, f"{name}.o").route, old.read()) == (route, "old")
        assert f"/{name}.gcda".encode() in (job.folder / f"{name}.o").read_bytes()


@pytest.mark.parametrize("length", ["sizeof __FILE__", "__builtin_strlen(__builtin_FILE())"])
def test_the_length_of_a_random_name_counts(in_new_folder, length):
    line = f"{shlex.join(QUICK)} TMP/kernel.cu -o out"
    jobs = [in_new_folder(name, storing(length)) for name in ("a", "bb")]
    first, second = (outcome(job.run, job, toolkits.nvcc_program(), line, "out") for job in jobs)
    assert first != second


@pytest.mark.parametrize(
    "text",
    [
        "namespace { __attribute__((device)) int n; }" + kernel("*x = n++;"),
        "static __global__ void k() {} void *keep = (void *)k;" + kernel(""),
        storing(
            "n", "constexpr int n = __builtin_FILE()[__builtin_strlen(__builtin_FILE()) - 11];"
        ),
    ],
    ids=["an unnamed namespace", "a static kernel", "a letter of __builtin_FILE()"],
)
def test_what_is_made_from_the_sources_path_is_made_from_this_runs(in_new_folder, text):
    line, nvcc = f"{shlex.join(QUICK)} TMP/kernel.cu -o out", toolkits.nvcc_program()
    for job in in_new_folder("a", text), in_new_folder("b", text):
        assert outcome(job.run, job, nvcc, line, "out") == outcome(
            job.run_plainly, job, nvcc, line, "out"
        )


@pytest.mark.parametrize("first", ["a", "a_long_name"])
def test_debug_information_records_this_runs_output(job, first):
    job.write("k.ptx", f"// {job.folder.name[::-1]}\n{PTX}")
    for name in first, "other":
        words = job, toolkits.ptxas_program(), f"-g -arch=sm_90 k.ptx -o TMP/{name}", name
        assert outcome(job.run, *words) == outcome(job.run_plainly, *words)


def test_a_terminal_gets_the_colours_and_the_order_of_a_plain_run(job):
    def on_a_terminal(*launcher):
        line = shlex.join(map(str, [*launcher, toolkits.nvcc_program(), *QUICK, "kernel.cu"]))
        return job.run_plainly("script", "-qec", line, "/dev/null").stdout

    job.write("kernel.cu", kernel("int unused;", f"#warning {job.folder.name[::-1]}"))
    job.variables |= {"TERM": "xterm", "CUPJ_DEBUG": None}
    assert "\x1b[" not in job.run(toolkits.nvcc_program(), *QUICK, "kernel.cu").stderr
    plain = on_a_terminal()
    assert "\x1b[" in plain
    assert [on_a_terminal(CUPJ_CLIENT, "run", "--") for _ in range(2)] == [plain, plain]


@pytest.mark.parametrize(
    ("options", "text", "why"),
    [
        ([], "#error no", "it failed"),
        (["-keep"], "", "-keep writes or removes other files"),
        (["--novel"], "", "cupj does not know the option --novel"),
        (["kernel.cu"], "", "it has more than one input"),
        (["-o", "link"], "", "the output link is not a file of its own"),
        ([], "const char *when = __TIME__;", "it uses __DATE__, __TIME__ or __TIMESTAMP__"),
        (["-Xcompiler=-march=native"], "", "-Xcompiler=-march=native depends on this machine"),
        (["-Xcompiler=@options"], "", "it takes options from @options"),
        (["-o", ""], "", "an output has an empty name"),
        (["-o", "a$b"], "", "a shell expands $b"),
        (["-Xcompiler=-DA=$HOME"], "", "a shell expands $HOME"),
        (["-Xcompiler=-MD,-MF,deps"], "", "it writes deps"),
    ],
)
def test_what_cupj_does_not_understand_simply_runs(job, options, text, why):
    job.write("kernel.cu", text)
    job.write("options", "-march=native")
    (job.folder / "link").symlink_to("target")
    command = toolkits.nvcc_program(), *QUICK, *options, "kernel.cu"
    run = job.run(*command)
    assert run.route == f"in this process (not kept: {why})"
    assert run == job.run_plainly(*command)


def test_the_ptxas_of_an_nvcc_that_simply_runs_is_served(job):
    job.write("kernel.cu", new_kernel())
    command = toolkits.nvcc_program(), "-cubin", *QUICK[1:], "-v", "kernel.cu"
    assert [routes(job.start(*command).communicate()[1])[-1] for _ in range(2)] == [MISS, HIT]


def test_a_question_is_answered_by_the_program_itself(job, nvcc):
    for program in nvcc, nvcc.with_name("ptxas"):
        run = job.run(program, "--version")
        assert (run, run.route) == (job.run_plainly(program, "--version"), None)


@pytest.mark.parametrize(
    "start",
    [
        "PATH={folder}:$PATH; ptxas {words}",
        "ln -s {folder}/ptxas assembler; ./assembler {words}",
        "cp {folder}/ptxas ptxas-blackwell; ./ptxas-blackwell {words}",
        "python3 -c 'import subprocess, sys; subprocess.run(sys.argv[1:])' {folder}/ptxas {words}",
    ],
    ids=["by PATH", "by a link", "a copy", "by Python"],
)
def test_ptxas_is_reached_however_it_is_started(job, start):
    job.write("k.ptx", f"// {job.folder.name[::-1]}\n{PTX}")
    line = start.format(folder=toolkits.nvcc_program().parent, words="-arch=sm_90 k.ptx")
    assert [job.run("sh", "-c", line).route for _ in range(2)] == [MISS, HIT]


def test_another_program_with_a_like_name_is_left_alone(job):
    job.write("k.ptx", PTX)
    shutil.copy(toolkits.ptxas_program(), job.folder / "ptxas-filter")
    run = job.run("./ptxas-filter", "-arch=sm_90", "k.ptx")
    assert run.status == 0 and "not kept: ptxas-filter compiles without" in run.route


@pytest.mark.parametrize(
    "start",
    [
        "LD_LIBRARY_PATH={lib} LD_PRELOAD=libcupj-preload.so {ptxas}",
        "ln -sf {lib}/libcupj-preload.so b.so; LD_LIBRARY_PATH=.:{lib}/.. LD_PRELOAD=b.so {ptxas}",
        "cp -ru {lib}/../../bin {lib}/../../lib .; bin/cupj-client run -- {ptxas}",
    ],
    ids=["by its name", "by another name", "twice"],
)
def test_it_does_not_matter_how_the_preload_is_preloaded(job, start):
    job.write("k.ptx", f"// {job.folder.name[::-1]}\n{PTX}")
    ptxas = f"{toolkits.ptxas_program()} -arch=sm_90 k.ptx"
    line = start.format(lib=BUILD / "lib/cupj", ptxas=ptxas)
    assert [job.run("sh", "-c", line).route for _ in range(2)] == [MISS, HIT]


def test_a_job_may_preload_an_allocator(job):
    job.variables["LD_PRELOAD"] = "libjemalloc.so.2"
    assert "libjemalloc" in job.run("cat", "/proc/self/maps").stdout
    job.write("kernel.cu", storing(1, f"// {job.folder.name[::-1]}"))
    assert [job.compile() for _ in range(2)] == [(MISS, 1), (HIT, 1)]


def test_ptx_with_no_function_is_kept_though_ptxas_makes_files_for_it(job):
    job.write("k.ptx", EMPTY_PTX)
    command = toolkits.ptxas_program(), "-arch=sm_90", "k.ptx"
    assert [job.run(*command).route for _ in range(2)] == [MISS, HIT]


def test_a_compile_leaves_no_temporary_file(job):
    job.variables["TMPDIR"] = job.write("scratch/mine", "").parent
    job.write("kernel.cu", storing(1, new_kernel().replace("kernel", "other")))
    assert job.compile() == (MISS, 1)
    assert [path.name for path in job.variables["TMPDIR"].iterdir()] == ["mine"]


def test_an_output_that_cannot_be_written_fails_as_it_does_plainly(job):
    job.write("k.ptx", PTX)
    (job.folder / "there").mkdir()
    command = toolkits.ptxas_program(), "-arch=sm_90", "k.ptx", "-o", "there/out"
    assert job.run(*command).status == 0
    shutil.rmtree(job.folder / "there")
    run = job.run(*command)
    assert run.status != 0
    assert run == job.run_plainly(*command)


def test_a_signal_reaches_the_compiler_and_its_end_the_caller(job):
    compiler = job.write("slow/g++", "#!/bin/sh\nwhile :; do :; done\n", 0o755)
    job.write("kernel.cu", "")
    job.variables["TMPDIR"] = job.folder  # a killed nvcc leaves files
    process = job.start(toolkits.nvcc_program(), *QUICK, "-ccbin", compiler, "kernel.cu")
    processes.wait_until(lambda: len(processes.descendants(process.pid)) > 1, "it compiles")
    family = processes.descendants(process.pid)
    process.send_signal(signal.SIGUSR2)
    process.wait(processes.PATIENCE_SECONDS)
    assert not processes.is_running(family[0])
    signal_group(process)
    assert Run.of(process).status == -signal.SIGUSR2


def test_the_summary_and_stats_count_by_program(start_daemon, tmp_path):
    daemon = start_daemon()
    job, nvcc = Job(daemon.socket, tmp_path), toolkits.nvcc_program()
    job.write("kernel.cu", kernel(""))
    job.write("bad.ptx", PTX + "nonsense")  # without the header, ptxas 12.0 crashes
    compile_it = shlex.join([str(nvcc), *QUICK, "kernel.cu"])
    ptxas = f"{nvcc.with_name('ptxas')} -arch=sm_90"
    script = f"({compile_it}; {compile_it}; {ptxas} kernel.ptx; {ptxas} bad.ptx) 2>/dev/null; true"
    _, stderr = job.start("sh", "-c", script, flags=["--summary"]).communicate()
    assert [
        re.sub(r"^cupj.\d+. summary: |[\d.]+ s\b", "", line) for line in stderr.splitlines()
    ] == [
        "nvcc: 1 served, which saved ; 1 run",
        "ptxas: 0 served, which saved ; 2 run",
        "ptxas: 1 not kept (the first: it failed)",
    ]
    stats = daemon.stats()
    assert stats["requests"] == 0
    assert {"memory": 1, "miss": 1, "not_kept": 0}.items() <= stats["programs"]["nvcc"].items()
    assert {"memory": 0, "miss": 2, "not_kept": 1}.items() <= stats["programs"]["ptxas"].items()
    metrics = daemon.call("stats", format="prometheus")["text"]
    assert 'cupj_program_runs_total{program="nvcc",cache="memory"} 1\n' in metrics
    assert 'cupj_program_not_kept_total{program="ptxas"} 1\n' in metrics


def test_ninja_builds_a_project_and_rebuilds_after_a_headers_edit(job, nvcc):
    def build():
        run = job.run("ninja", "-j8")
        assert run.status == 0, run.stdout
        return sorted(routes(run.stdout)), processes.output_of(job.folder / "program")

    new = f" // {secrets.token_hex()}"
    job.write("value.h", "#define VALUE 1\n")
    job.write("a.cu", '#include "value.h"\n__global__ void k() {}\nint a() { return VALUE; }' + new)
    job.write("b.cu", '#include <stdio.h>\nint a();\nint main() { printf("%d", a()); }' + new)
    libraries = nvcc.parent.parent / "lib"
    job.write(
        "build.ninja",
        f"rule compile\n  command = {nvcc} -arch=sm_90"
        " --generate-dependencies-with-compile -MF $out.d -c $in -o $out\n"
        "  depfile = $out.d\n  deps = gcc\n"
        f"rule link\n  command = g++ $in -L{libraries} -L{libraries}64 -lcudart_static -o $out\n"
        "build a.o: compile a.cu\nbuild b.o: compile b.cu\nbuild program: link a.o b.o\n",
    )
    assert build() == ([MISS, MISS], "1")
    job.run("ninja", "-t", "clean")
    assert build() == ([HIT, HIT], "1")
    job.write("value.h", "#define VALUE 2\n")
    assert build() == ([MISS], "2")
    assert build() == ([], "2")


def test_ccache_serves_the_cxx_files_of_a_build_whose_nvcc_cupj_serves(job):
    """As the manual sets it up, in a second home folder."""
    cache, root = job.folder / "ccache", job.folder
    for home, route in ("ann", MISS), ("robert", HIT):
        job.folder = root / home
        job.variables |= {"CCACHE_DIR": cache, "CCACHE_BASEDIR": job.folder}
        host = job.write("host.cpp", "int answer() { return 42; }")
        device = job.write("kernel.cu", storing(1, f"// {root.name[::-1]}"))
        line = f"ccache g++ -c {host} && {toolkits.nvcc_program()} {shlex.join(QUICK)} {device}"
        assert job.run("sh", "-c", line).route == route
    counts = dict(line.split() for line in job.run("ccache", "--print-stats").stdout.splitlines())
    assert int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"]) == 1
