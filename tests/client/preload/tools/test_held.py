"""A new kernel over headers that the job has seen before does not parse them again."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from harness import processes, toolkits, users
from harness.programs import HIT, MISS, QUICK, LongJob, Run, library_from, signal_group
from harness.sources import CHECK, stored_number, storing

BOTH = 2  # the preprocessor and cicc
numbers = count(1000 * (os.getpid() % 10**6), 10)


class Kernels(LongJob):
    """Each kernel is new, lies in a new folder, and stores its number plus its header's VALUE."""

    def __init__(self, daemon, folder):
        super().__init__(daemon.socket, folder)
        self.opening, self.nvcc, self.options = "#include <value.h>", toolkits.nvcc_program(), QUICK
        self.launch = ()
        self.set_value(1)

    def set_value(self, value, more=""):
        self.value = value
        self.write("include/value.h", f"#define VALUE {value}\n{more}")

    def new_command(self):
        number = next(numbers)
        source = self.write(f"{number}/kernel.cu", storing(f"VALUE + {number}", self.opening))
        include = f"-I{self.folder}/include"
        return *self.launch, self.nvcc, *self.options, include, source, "-o", f"{source}.ptx"

    def check(self, command):
        ptx = Path(command[-1])
        assert stored_number(ptx.read_text()) == int(ptx.parent.name) + self.value

    def finish(self, process):
        run = Run.of(process)
        assert run.status == 0, run.stderr
        self.check(process.args)
        return run

    def compile(self):
        return self.finish(self.start(*self.new_command()))

    def warm_up(self):
        self.compile()
        self.compile()
        assert self.compile().skipped == BOTH
        return self.held()

    def wait_until_ended(self, pids):
        processes.wait_until(lambda: not any(map(processes.is_running, pids)), "they have ended")


@pytest.fixture
def kernels(daemon, tmp_path):
    with Kernels(daemon, tmp_path) as job:
        yield job


@pytest.mark.parametrize("nvcc", [toolkits.nvcc_program, toolkits.other_nvcc], ids=["own", "other"])
def test_the_third_kernel_skips_its_headers_and_is_kept_like_any_other(kernels, nvcc):
    kernels.nvcc = nvcc()
    assert [kernels.compile().skipped for _ in range(3)] == [None, 0, BOTH]
    assert sorted(kernels.held().values()) == ["cc1plus", "cicc"]
    command = kernels.new_command()
    runs = [kernels.finish(kernels.start(*command)) for _ in range(2)]
    assert [(run.route, run.skipped) for run in runs] == [(MISS, BOTH), (HIT, None)]
    kernels.set_value(2)
    assert kernels.finish(kernels.start(*command)).route == MISS


def test_an_object_skips_them_in_all_four_programs_and_runs(kernels):
    kernels.write("include/value.h", "#include <stdio.h>\nnamespace { __device__ int hidden; }\n")
    for number in range(3):
        text = f"""#include <value.h>
            static __global__ void kernel() {{ hidden = 1; }}
            int main() {{ printf("%s {number} %d", __FILE__, kernel != nullptr); }}"""
        source = kernels.write(f"{10**number}/k{number}.cu", text)
        run = kernels.run(kernels.nvcc, "-c", "-arch=sm_90", "-w", "-Iinclude", source, "-o", "k.o")
        assert (run.status, run.skipped) == (0, [None, 0, 4][number])
    library = f"-L{kernels.nvcc.parents[1]}/lib"
    assert kernels.run_plainly(kernels.nvcc, "-arch=sm_90", library, "k.o", "-o", "k").status == 0
    assert kernels.run_plainly("./k").stdout == f"{source} 2 1"


def test_the_headers_warnings_and_dependencies_come_each_time(kernels):
    kernels.set_value(1, "#warning take care\ninline void f() { int idle; }\n")
    kernels.options += "-MD", "-MF", "deps"
    kernels.compile()
    kernels.compile()
    command = kernels.new_command()
    ours = kernels.run(*command), (kernels.folder / "deps").read_text()
    assert ours == (kernels.run_plainly(*command), (kernels.folder / "deps").read_text())
    assert ours[0].skipped and not ours[0].not_held
    assert "take care" in ours[0].stderr and '"idle"' in ours[0].stderr and "value.h" in ours[1]


def test_a_header_that_the_opening_has_only_found_is_read_whole_by_each_fork(kernels):
    kernels.write("include/asks.h", "#if __has_include(<value.h>)\n#endif\n")
    kernels.opening = "#include <asks.h>\nstruct Between;\n#include <value.h>"
    kernels.options += ("-w",)
    kernels.warm_up()
    assert kernels.compile().skipped == BOTH


def test_messages_follow_each_runs_locale(kernels):
    kernels.options += "-Xcompiler", "-Wstrict-prototypes"
    kernels.variables["LC_ALL"] = "C.UTF-8"
    kernels.warm_up()
    kernels.variables["LC_ALL"] = "C"
    command = kernels.new_command()
    ours = kernels.run(*command)
    assert ours == kernels.run_plainly(*command) and "'-Wstrict-prototypes'" in ours.stderr


def test_a_source_among_system_headers_gets_the_plain_runs_warnings(kernels):
    kernels.write("own/first.h", '#include "second.h"\n')
    kernels.write("own/second.h", "")
    kernels.write("own/last.h", "inline void f() { int idle; }\n")
    command = kernels.nvcc, *QUICK, "-isystem", "own", "own/k.cu"
    for number in range(3):
        kernels.write("own/k.cu", f'#include <first.h>\nstruct S{number};\n#include "last.h"\n')
        assert (ours := kernels.run(*command)) == kernels.run_plainly(*command)
    assert ours.skipped == 1


def test_a_terminal_gets_the_plain_runs_colours(kernels):
    kernels.set_value(1, "#warning take care\ninline void f() { int idle; }\n")
    kernels.variables["TERM"] = "xterm"
    terminal = sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"
    for _ in range(3):
        command = *terminal, *kernels.new_command()
        shown = re.sub(r"cupj\[.*\n", "", kernels.run(*command).stdout)
        assert "\x1b[" in shown and shown == kernels.run_plainly(*command).stdout


def test_a_changed_header_ends_what_has_read_it(kernels):
    before = kernels.warm_up()
    kernels.set_value(2, "struct Added;\n")
    run = kernels.compile()
    assert run.not_held and run.not_held.endswith("value.h has changed"), run
    kernels.wait_until_ended(before)
    assert [kernels.compile().skipped for _ in range(2)] == [0, BOTH]


def test_a_header_that_is_written_for_each_kernel_is_left_to_the_forks(kernels):
    kernels.write("include/steady.h", "struct Steady;\n")
    kernels.opening = "#include <steady.h>\n#include <value.h>"
    for value in range(7):
        before = kernels.held()
        kernels.set_value(value, f"struct Added{value};\n")
        run = kernels.compile()
        if run.not_held:
            kernels.wait_until_ended(before)
    assert (run.skipped, run.not_held) == (BOTH, None)


def test_a_changed_variable_ends_what_has_read_it(kernels):
    kernels.opening = "#include <found.h>"
    for value in 1, 2:
        kernels.write(f"path{value}/found.h", f"#define VALUE {value}\n")
    kernels.variables["CPATH"] = kernels.folder / "path1"
    before = kernels.warm_up()
    kernels.variables["CPATH"], kernels.value = kernels.folder / "path2", 2
    assert kernels.compile().not_held == "cc1plus: CPATH has changed"
    kernels.wait_until_ended(before)


def test_a_header_is_sought_beside_each_new_source(kernels):
    kernels.write("include/outer.h", "")
    kernels.opening = '#include <outer.h>\n#define NAME "value.h"\n#include NAME'
    kernels.warm_up()
    command = kernels.new_command()
    Path(command[-1]).with_name("value.h").write_text("#define VALUE 5\n")
    kernels.value = 5
    assert kernels.finish(kernels.start(*command)).not_held == "cc1plus: value.h has changed"


def test_a_small_header_of_settings_in_each_folder_is_not_held(kernels):
    kernels.write("include/large.h", "struct Large;\n" * 10**4)
    kernels.opening = '#include <large.h>\n#include "settings.h"'
    skipped = []
    for kernels.value in range(4):
        command = kernels.new_command()
        source = Path(command[-3])
        source.with_name("settings.h").write_text(f"#define VALUE {kernels.value}\n")
        for _ in range(2):
            source.write_text(source.read_text() + "\n")
            skipped.append(kernels.finish(kernels.start(*command)).skipped)
    assert skipped == [None, 0] + [BOTH] * 6


def test_an_assert_in_a_header_does_not_ask_for_the_sources_path(kernels):
    kernels.set_value(1, CHECK + "__attribute__((device)) void check(int x) { CHECK(x); }")
    assert kernels.warm_up()


def test_code_that_may_ask_for_its_path_gets_the_true_one(kernels):
    size = (
        "constexpr int size(const char *s = __builtin_FILE()) { return *s ? size(s + 1) + 1 : 0; }"
    )
    kernels.write("include/value.h", f"{size}\n")
    kernels.opening += "\nconstexpr int VALUE = size();"
    for _ in range(3):
        command = kernels.new_command()
        kernels.value = len(str(command[-3]))
        run = kernels.finish(kernels.start(*command))
    assert (run.skipped, run.not_held) == (
        1,
        "the code may ask for the source's path, which is new",
    )
    for _ in range(2):
        command[-3].write_text(command[-3].read_text() + "\n")
        run = kernels.finish(kernels.start(*command))
    assert run.skipped == BOTH


def test_a_gcc_that_has_not_been_compared_is_not_held(kernels):
    real = processes.output_of("g++", "-print-prog-name=cc1plus").strip()
    kernels.write("99/.keep", "")
    processes.output_of("cp", real, kernels.folder / "99")
    kernels.options += "-Xcompiler", f"-B{kernels.folder}/99/"
    run = [kernels.compile() for _ in range(3)][-1]
    assert "has not been tested with" in run.not_held
    assert list(kernels.held().values()) == ["cicc"]


# Ranks.


def test_eight_ranks_with_their_own_shapes_share_one_process_for_each_program(kernels):
    for _ in range(2):
        ranks = [kernels.start(*kernels.new_command()) for _ in range(8)]
        runs = [kernels.finish(rank) for rank in ranks]
    assert [run.skipped for run in runs] == [BOTH] * 8
    assert sorted(kernels.held().values()) == ["cc1plus", "cicc"]


def test_ranks_that_each_have_their_own_run_share_them_too(daemon, kernels):
    kernels.warm_up()
    with Kernels(daemon, kernels.folder / "other") as other:
        other.new_command = kernels.new_command
        assert [other.compile().skipped for _ in range(2)] == [None, BOTH]
        assert not other.held()


@pytest.mark.parametrize("difference", ["tenant", "privileges", "limits"])
def test_a_rank_with_another_tenant_or_other_rights_gets_its_own(kernels, difference):
    before = kernels.warm_up()
    if difference == "tenant":
        kernels.variables["CUPJ_TENANT_FILE"] = kernels.write("secret", "s" * 32, 0o600)
    elif difference == "privileges":
        kernels.launch = "setpriv", "--no-new-privs"
        if "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
            pytest.skip("this process has given them up already")
    else:
        kernels.launch = "prlimit", "--nofile=200"
    assert not kernels.compile().skipped
    assert len(kernels.warm_up().keys() - before.keys()) == BOTH


def test_another_user_gets_no_answer(kernels):
    users.as_user(users.ALICE)
    inode = re.search(r"socket:\[(\d+)", " ".join(processes.open_files(min(kernels.warm_up()))))[1]
    name = re.search(rf" {inode} @(\S+)", Path("/proc/net/unix").read_text())[1]
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
        os.seteuid(users.ALICE)
        try:
            stranger.connect("\0" + name.replace("@", "\0"))
        finally:
            os.seteuid(0)
        assert stranger.recv(1) == b""
    assert kernels.compile().skipped == BOTH


# Failures.


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_held_process_that_is_killed_or_stopped_is_replaced(kernels, number):
    before = kernels.warm_up()
    for pid in before:
        os.kill(pid, number)
    kernels.compile()
    kernels.wait_until_ended(before)
    kernels.compile()
    assert kernels.compile().skipped == BOTH


def test_one_that_is_stopped_does_not_outlast_its_job(kernels):
    before = kernels.warm_up()
    for pid in kernels.members():
        os.kill(pid, signal.SIGSTOP)
    kernels.end()
    kernels.wait_until_ended(before)


@pytest.fixture
def stalled(kernels):
    """A compile, and the fork of cicc that has nearly done its work and now waits for ever."""
    text = """#include <errno.h>
        #include <string.h>
        #include <sys/prctl.h>
        #include <unistd.h>
        __attribute__((destructor)) static void stall(void) {
            int is_fork = !strcmp(program_invocation_short_name, "cicc") && lseek(1, 0, 1) >= 0;
            for (char **variable = environ; is_fork && *variable; variable++)
                while (!strcmp(*variable, "STALL=1"))
                    prctl(PR_SET_NAME, "stalled"), pause();
        }"""
    kernels.variables["LD_PRELOAD"] = library_from(kernels.folder / "stall.so", text)
    kernels.variables["TMPDIR"] = kernels.folder
    held = kernels.warm_up()
    kernels.variables["STALL"] = 1
    process = kernels.start(*kernels.new_command())
    del kernels.variables["STALL"]

    def find_fork():
        for fork in (child for pid in held for child in processes.children(pid)):
            with suppress(OSError):
                if Path(f"/proc/{fork}/comm").read_text() == "stalled\n":
                    return fork
        return None

    return process, processes.wait_until(find_fork, "the fork stalls")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_if_a_fork_is_killed_or_stopped_its_compile_starts_from_the_top(kernels, stalled, number):
    process, fork = stalled
    os.kill(fork, number)
    run = kernels.finish(process)
    assert (run.route, run.not_held) == (MISS, "cicc: the held process has ended")
    kernels.wait_until_ended([fork])
    assert kernels.compile().skipped == BOTH


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_cancelled_compile_ends_its_fork_and_holds_up_no_other(kernels, stalled, number):
    process, fork = stalled
    assert kernels.compile().skipped == BOTH
    signal_group(process, number)
    assert Run.of(process).status != 0
    kernels.wait_until_ended([fork])
    assert not Path(process.args[-1]).exists()
    assert kernels.compile().skipped == BOTH


# Bounds.


def test_they_keep_nothing_of_the_jobs_open_and_end_with_it(kernels):
    lock = kernels.write("lock", "")
    lines = [shlex.join(map(str, kernels.new_command())) for _ in range(3)]
    lines[1] = f"flock {lock} {lines[1]}"
    script = "; ".join([*lines, f"flock --nonblock {lock} printenv CUPJ_TALLY"])
    process = super(LongJob, kernels).start("sh", "-ec", script, flags=["--summary"])
    tally, stderr = process.communicate()
    assert process.returncode == 0 and re.search(r"summary: nvcc-held: 1 served.*; 1 run", stderr)
    processes.wait_until(
        lambda: not processes.with_variable("CUPJ_TALLY", tally.strip()), "the end"
    )


def test_they_end_when_idle(kernels):
    kernels.variables["CUPJ_HOLD_SECONDS"] = 1
    assert [kernels.compile().skipped for _ in range(2)] == [None, 0]
    processes.wait_until(lambda: not kernels.members(), "they have ended")


@pytest.mark.parametrize("seconds", ["0", "10m", "-1"])
def test_without_a_time_none_is_held(kernels, seconds):
    kernels.variables["CUPJ_HOLD_SECONDS"] = seconds
    run = [kernels.compile() for _ in range(2)][-1]
    assert not kernels.members()
    assert run.not_held is None if seconds == "0" else "is not a number" in run.not_held


def test_past_their_number_those_used_longest_ago_end(kernels):
    first = kernels.warm_up()
    for number in range(12):
        kernels.options = *QUICK, f"-DOTHER={number}"
        kernels.compile()
        kernels.compile()
    kernels.wait_until_ended(first)
    assert len(kernels.held()) == 24


@pytest.fixture
def limit_memory(kernels):
    """Puts the job's programs into a cgroup below ours."""
    groups = dict(re.findall(r":(memory|):/(.*)", Path("/proc/self/cgroup").read_text()))
    controller = max(groups)
    try:
        folder = Path(tempfile.mkdtemp(dir=Path("/sys/fs/cgroup", controller, groups[controller])))
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    limit = folder / ("memory.limit_in_bytes" if controller else "memory.max")
    try:
        if not limit.exists():
            pytest.skip("a cgroup below ours has no memory limit")
        kernels.launch = "sh", "-c", f'echo $$ >{folder}/cgroup.procs; exec "$@"', "sh"
        yield lambda megabytes: limit.write_text(str(megabytes << 20))
    finally:
        kernels.end()
        processes.wait_until(lambda: not (folder / "cgroup.procs").read_text(), "it is empty")
        folder.rmdir()


def test_under_a_tight_memory_limit_the_job_compiles_and_nothing_large_stays(kernels, limit_memory):
    limit_memory(192)
    kernels.options = QUICK[:2]
    runs = [kernels.compile() for _ in range(4)]
    assert [run.route for run in runs] == [MISS] * 4
    assert re.search("could not be held before|too little memory", runs[-1].not_held)
    processes.wait_until(lambda: "cicc" not in kernels.held().values(), "cicc has ended")


def test_they_make_way_when_the_job_needs_the_memory(kernels, limit_memory):
    limit_memory(800)
    before = kernels.warm_up()
    program = "import sys; block = b'x' * (620 << 20); print(flush=True); sys.stdin.read()"
    command = *kernels.launch, sys.executable, "-c", program
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as hungry:
        hungry.stdout.readline()
        kernels.wait_until_ended(before)
        assert kernels.compile().not_held == "cc1plus: too little memory is free"
    assert hungry.returncode == 0
