"""Running nvcc and ptxas, plainly and under `cupj-client run`."""

import os
import re
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from harness import processes, toolkits
from harness.paths import CUPJ_CLIENT
from harness.preload import routes, sanitizer_variables
from harness.sources import stored_number, storing

MISS, HIT, JOINED = "in this process (miss)", "by the daemon (memory)", "by the daemon (joined)"
FINISHED = "by the daemon (memory, but for its last stages)"

# Without cuda_runtime.h, a compile takes a fifth of the time.
QUICK = "-ptx", "-arch=sm_90", "-D__CUDA_RUNTIME_H__", "-D__global__=__attribute__((global))"


@dataclass
class Run:
    """What the program's caller sees, and where cupj says that the work was done."""

    status: int
    stdout: str
    stderr: str
    route: str | None = field(compare=False)
    # How many of nvcc's programs have skipped the opening, and why one has not.
    skipped: int | None = field(default=None, compare=False)
    not_held: str | None = field(default=None, compare=False)

    @classmethod
    def of(cls, process):
        stdout, stderr = process.communicate(timeout=processes.PATIENCE_SECONDS)
        processes.assert_no_sanitizer_report(stderr)
        own = re.sub(r"^cupj\[\d+\].*\n", "", stderr, flags=re.MULTILINE)
        run = cls(process.returncode, stdout, own, next(iter(routes(stderr)), None))
        if held := re.search(r"(\d+) of nvcc's programs skipped its opening(?: \((.*)\))?", stderr):
            run.skipped, run.not_held = int(held[1]), held[2]
        return run


class Job:
    """Runs programs in `folder`. `variables` are theirs."""

    def __init__(self, socket, folder, launcher=(CUPJ_CLIENT,)):
        self.folder, self.launcher = Path(folder), launcher
        self.variables = {"CUPJ_SOCKET": socket, "CUPJ_DEBUG": 1}

    def write(self, name, text, mode=0o644):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def _start(self, command, variables):
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=self.folder,
            env=processes.clean_environment(**{**self.variables, **variables}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def start(self, *command, flags=()):
        return self._start([*self.launcher, "run", *flags, "--", *command], sanitizer_variables())

    def run(self, *command):
        return Run.of(self.start(*command))

    def run_plainly(self, *command):
        return Run.of(self._start(command, {}))

    def write_kernel(self, expression="VALUE", before="#include <value.h>"):
        self.write("kernel.cu", storing(expression, before))

    def compile(self, *options, nvcc=None):
        """The route of kernel.cu, and the number that it stores."""
        (self.folder / "kernel.ptx").unlink(missing_ok=True)
        run = self.run(nvcc or toolkits.nvcc_program(), *QUICK, *options, "kernel.cu")
        assert run.status == 0, run.stderr
        return run.route, stored_number((self.folder / "kernel.ptx").read_text())


class LongJob(Job):
    """All its programs belong to one `run`, which lasts until the end of a `with`."""

    def __enter__(self):
        command = [
            *self.launcher,
            "run",
            "--",
            "sh",
            "-c",
            "printenv CUPJ_TALLY LD_PRELOAD; read _",
        ]
        self.process = subprocess.Popen(
            command,
            env=processes.clean_environment(**self.variables | sanitizer_variables()),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.tally, self.preload = (self.process.stdout.readline().strip() for _ in range(2))
        return self

    def __exit__(self, *_):
        self.end()

    def end(self):
        if self.process.returncode is None:
            self.process.communicate()
        processes.wait_until(lambda: not self.members(), "the job has left no process")

    def start(self, *command):
        preloads = f"{self.preload} {self.variables.get('LD_PRELOAD', '')}"
        variables = {"CUPJ_TALLY": self.tally, "LD_PRELOAD": preloads}
        return self._start(command, sanitizer_variables() | variables)

    def members(self):
        """The processes that its programs have started."""
        return set(processes.with_variable("CUPJ_TALLY", self.tally)) - {self.process.pid}

    def held(self):
        """The names of those that listen for runs, by their ids."""
        listeners = re.findall(
            r" 00010000 .* (\d+) @cupj-held-", Path("/proc/net/unix").read_text()
        )
        sockets = {f"socket:[{inode}]" for inode in listeners}
        found = [pid for pid in self.members() if sockets & set(processes.open_files(pid))]
        return {pid: Path(*processes.command_of(pid)[:1]).name for pid in found}


def library_from(path, text, *flags):
    """Builds a small library for $LD_PRELOAD."""
    path.parent.mkdir(parents=True, exist_ok=True)
    words = "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", path, *flags, "-xc", "-"
    processes.output_of("cc", *words, input=text)
    return path


def with_pinned_pid(folder):
    """Variables with which two plain runs agree on the names of a source with no external one."""
    text = """#include <errno.h>
        #include <string.h>
        #include <sys/syscall.h>
        long syscall(long, ...);
        int getpid(void) {
            const char *name = program_invocation_short_name;
            return strcmp(name, "cicc") && strcmp(name, "cudafe++") ? syscall(SYS_getpid) : 4321;
        }"""
    return {"LD_PRELOAD": library_from(folder / "pinned.so", text)}


class Gate:
    """A preload that keeps cicc busy until the gate opens, and so holds a compile in flight.

    By then the source has been preprocessed. It says so by stopping the gate's keeper.
    """

    def __init__(self, job):
        self._keeper = subprocess.Popen(["sleep", "infinity"])
        text = f"""#include <errno.h>
            #include <signal.h>
            #include <string.h>
            __attribute__((constructor)) static void hold(void) {{
                while (!strcmp(program_invocation_short_name, "cicc") &&
                       !kill({self._keeper.pid}, SIGSTOP));
            }}"""
        library = library_from(job.folder / "gate/gate.so", text)
        # A killed nvcc leaves files.
        self.variables = {"LD_PRELOAD": library, "TMPDIR": library.parent}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()

    def open(self):
        self._keeper.kill()
        self._keeper.wait()

    def wait_until_reached(self):
        os.waitpid(self._keeper.pid, os.WUNTRACED)


def signal_group(process, number=signal.SIGKILL):
    os.killpg(process.pid, number)
