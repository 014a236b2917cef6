"""Under `run` a job does all that it does without it, and is told the truth about what cupj did."""

import os
import re
import resource
import shlex
import shutil
import signal
import sys

import pytest

from harness import preload, processes, toolkits, users
from harness.cli import Cli
from harness.paths import BUILD
from harness.preload import NVRTC, caller, compiling
from harness.programs import MISS, QUICK, Job, Run, library_from, signal_group
from harness.sources import EMPTY_PTX, new_kernel, ptx_holding, storing

GREETER = """#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main(void) { printf("%s %d", getenv("WORD"), !!dlsym(RTLD_DEFAULT, "puts")); return 7; }"""


def build(job, compiler, text, *flags):
    program = job.folder / "program"
    processes.output_of(compiler, "-D_GNU_SOURCE", "-o", program, "-xc", "-", *flags, input=text)
    return program


@pytest.mark.parametrize("compiler", ["musl-gcc", "cc"])
@pytest.mark.parametrize("flags", [[], ["--summary"], ["--require"]], ids=str)
def test_a_child_starts_whichever_c_library_it_has(job, compiler, flags):
    job.variables["WORD"] = "hello"
    run = Run.of(job.start("sh", "-c", build(job, compiler, GREETER), flags=flags))
    assert (run.status, run.stdout, run.stderr) == (7, "hello 1", "")


def test_a_setgid_program_keeps_its_variables(job):
    """The loader takes a preload for it only from its own folders, so it is linked in here."""
    users.as_user(users.ALICE)
    linking = f"-Wl,--no-as-needed,-rpath,{preload.PRELOAD.parent}", preload.PRELOAD
    program = build(job, "cc", GREETER, "-xnone", *linking)
    os.chown(program, -1, users.ALICE)
    program.chmod(0o2755)
    job.variables["WORD"] = "hello"
    assert job.run_plainly(program).stdout == "hello 1"


def test_a_librarys_own_getenv_is_the_one_that_is_called(job):
    library = library_from(job.folder / "own.so", 'char *getenv(const char *n) { return "own"; }')
    assert job.run(build(job, "cc", GREETER, "-xnone", library)).stdout == "own 1"


def test_another_preloads_dlsym_is_called_and_nvrtc_is_still_served(cli):
    text = """#include <dlfcn.h>
        #include <string.h>
        void *dlsym(void *handle, const char *name) {
            void *(*next)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
            return next(handle, strcmp(name, "made_up") ? name : "getpid");
        }"""
    hook = library_from(cli.folder / "hook.so", text)
    cli.variables |= {"LD_PRELOAD": hook, "LD_LIBRARY_PATH": NVRTC.parent, "CUPJ_DEBUG": 1}
    script = "import ctypes, os; assert ctypes.CDLL(None).made_up() == os.getpid()"
    cli.run("run", "--", sys.executable, "-c", script)
    done = cli.run("run", "--require", "--", *caller([compiling(new_kernel())]))
    assert preload.routes(done.stderr) == ["by the daemon (miss)"]


def test_a_killed_ptxas_leaves_nothing_in_the_temporary_folder(job):
    job.variables["TMPDIR"] = job.write("scratch/mine", "").parent
    entries = "".join(f".visible .entry k{n}() {{ ret; }}\n" for n in range(9000))
    process = job.start(
        toolkits.ptxas_program(), "-arch=sm_90", job.write("k", EMPTY_PTX + entries)
    )
    processes.wait_until(lambda: processes.children(process.pid), "it compiles")
    signal_group(process)
    process.communicate()
    assert os.listdir(job.variables["TMPDIR"]) == ["mine"]


def test_a_temporary_folder_is_used_as_it_is_spelled(job):
    (job.folder / "scratch").symlink_to(job.write("a,b$c/mine", "").parent)
    job.variables["TMPDIR"] = job.folder / "scratch"
    job.write("kernel.cu", new_kernel())
    run = job.run(toolkits.nvcc_program(), "-fatbin", *QUICK[1:], "kernel.cu")
    assert (run.status, run.route) == (0, MISS)


def test_debug_information_names_the_jobs_own_temporary_folder(job):
    job.write("kernel.cu", "__global__ void k() {}")
    for name in "first", "other":
        job.variables["TMPDIR"] = job.write(f"{name}/mine", "").parent
        assert job.run(toolkits.nvcc_program(), "-g", "-c", "kernel.cu").status == 0
        folders = re.findall(rb"(/[^\0]*)/tmpxft_", (job.folder / "kernel.o").read_bytes())
        assert set(folders) == {bytes(job.variables["TMPDIR"])}


def test_with_an_absent_socket_the_command_runs_unless_the_daemon_is_required(tmp_path):
    with Cli(tmp_path, socket=tmp_path / "absent") as cli:
        done = cli.run("run", "--", "sh", "-c", "echo ran; exit 5", status=5)
        assert done.stdout == "ran\n" and str(tmp_path / "absent") in done.stderr
        assert cli.run("run", "--require", "--", "echo", "ran", status=3).stdout == ""
        assert not cli.private_sockets()


@pytest.mark.parametrize(
    "command", ["timeout 100 {}", "sh -c '{}; exec 2>&-'", "sh -c '{}; kill -9 $$'", "env -i true"]
)
def test_the_summary_appears_however_the_command_ends(job, command):
    job.write("k.ptx", ptx_holding(1))
    ptxas = f"{toolkits.ptxas_program()} -arch=sm_90 k.ptx"
    _, said = job.start(*shlex.split(command.format(ptxas)), flags=["--summary"]).communicate()
    assert len(re.findall(r"summary: (?:ptxas: )?\d served", said)) == 1


WAITS_FOR_ALL = """#include <sys/wait.h>
int main(void) { while (waitpid(-1, 0, __WALL) > 0) {} return 7; }"""


@pytest.mark.parametrize("is_first", [False, True], ids=["on the node", "a container's first"])
def test_a_static_job_that_waits_for_all_its_children_ends_with_a_summary(job, is_first):
    job.launcher = *(users.in_pid_namespace() if is_first else ()), *job.launcher
    process = job.start(build(job, "cc", WAITS_FOR_ALL, "-static"), flags=["--summary"])
    _, said = process.communicate(timeout=processes.PATIENCE_SECONDS)
    assert process.returncode == 7 and "summary: 0 served" in said


def test_a_signal_to_a_containers_first_process_reaches_the_job(job):
    job.launcher = *users.in_pid_namespace(), *job.launcher
    script = "trap 'exit 9' TERM; echo ready; while sleep 0.01; do :; done"
    process = job.start("sh", "-c", script, flags=["--summary"])
    assert process.stdout.readline() == "ready\n"
    os.kill(processes.children(process.pid)[0], signal.SIGTERM)
    assert Run.of(process).status == 9


def test_a_signal_to_the_group_of_a_containers_first_process_reaches_the_job_once(job):
    job.launcher = *users.in_pid_namespace(), "setsid", *job.launcher
    script = """import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN, signal.SIGRTMAX])
os.killpg(0, signal.SIGRTMIN)
os.kill(1, signal.SIGRTMAX)  # which is passed on last
while signal.sigwait([signal.SIGRTMIN, signal.SIGRTMAX]) == signal.SIGRTMIN:
    print("got it")"""
    run = Run.of(job.start(sys.executable, "-c", script, flags=["--summary"]))
    assert (run.status, run.stdout) == (0, "got it\n")


def test_what_a_hit_saves_is_cpu_time_and_not_time_that_passed(start_daemon, tmp_path):
    daemon, text = (
        start_daemon(),
        "__attribute__((constructor)) static void nap(void) { sleep(1); }",
    )
    job = Job(daemon.socket, tmp_path)
    job.variables["LD_PRELOAD"] = library_from(tmp_path / "nap.so", "#include <unistd.h>\n" + text)
    command = toolkits.ptxas_program(), "-arch=sm_90", job.write("k.ptx", ptx_holding(1))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    job.run(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    spent = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    _, said = job.start(*command, flags=["--summary"]).communicate()
    assert float(re.search(r"1 served, which saved (\S+) s", said)[1]) <= spent + 0.005


def test_a_misss_reason_is_how_it_differs_from_the_nearest_result(start_daemon, tmp_path):
    daemon = start_daemon()
    job = Job(daemon.socket, tmp_path)
    job.write("kernel.cu", storing(1))
    for libraries, headers in ("/a", "/c"), ("/b", "/c"), ("/a", "/d"):
        job.variables |= {"LD_LIBRARY_PATH": libraries, "CPATH": headers}
        assert job.compile() == (MISS, 1)
    reasons = re.findall(r"reason=nvcc, (.*)", daemon.log)
    assert "LD_LIBRARY_PATH" in reasons[1] and "CPATH" in reasons[2]


def test_a_cache_folder_that_cannot_be_written_is_reported(tmp_path):
    with Cli(tmp_path) as cli:
        folder = cli.variables["XDG_CACHE_HOME"]
        cli.wrapper = users.with_mount("-t", "tmpfs", "-o", "ro", "none", folder)
        assert "XDG_CACHE_HOME" in cli.run("run", "--", "true").stderr
        assert re.search(f"FAULT disk .*{folder}", cli.run("doctor", status=3).stdout)


def test_doctor_fails_if_a_part_of_the_preload_is_missing(daemon, tmp_path):
    for part in "bin", "lib":
        shutil.copytree(BUILD / part, tmp_path / part, symlinks=True)
    (tmp_path / "lib/cupj/libcupj-trace.so").unlink()
    with Cli(tmp_path, socket=daemon.socket, program=tmp_path / "bin/cupj-client") as cli:
        assert re.search("FAULT preload .*libcupj-trace", cli.run("doctor", status=3).stdout)
