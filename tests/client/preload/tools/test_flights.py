"""Ranks that run the same nvcc at once make one compile, and none depends on another."""

import shlex
import signal
from pathlib import Path

import pytest

from harness import processes, toolkits
from harness.preload import routes
from harness.programs import JOINED, MISS, QUICK, Gate, Job, Run, signal_group
from harness.sources import stored_number, storing
from harness.store import Store, wait_for


class Ranks:
    """Each compiles the same kernel in a folder of its own, and is held by the gate."""

    def __init__(self, folder, gate, nvcc):
        self.folder, self.gate, self.nvcc = folder, gate, nvcc
        self.started = {}

    def start(self, daemon):
        """Returns once the daemon has the rank's connection."""
        job = Job(daemon.socket, self.folder / f"tmprank{len(self.started)}")
        job.write("kernel.cu", storing(7))
        job.variables |= self.gate.variables | {"TMPDIR": self.folder}  # a killed nvcc leaves files
        process = job.start(self.nvcc, *QUICK, "kernel.cu")
        self.started[process] = job
        processes.wait_until(lambda: self._waits(process), "the rank has asked")
        daemon.call("ping")
        return process

    @staticmethod
    def _waits(process):
        folder = Path(f"/proc/{process.pid}")
        return (
            "libcupj-tools" in (folder / "maps").read_text()
            and any(name.startswith("socket:") for name in processes.open_files(process.pid))
            and "S (sleeping)" in (folder / "status").read_text()
        )

    def route(self, process):
        run = Run.of(process)
        assert run.status == 0, run.stderr
        assert stored_number((self.started[process].folder / "kernel.ptx").read_text()) == 7
        return run.route


@pytest.fixture
def gate(job):
    with Gate(job) as closed:
        yield closed


@pytest.fixture
def ranks(request, tmp_path, gate):
    ranks = Ranks(tmp_path, gate, getattr(request, "param", toolkits.nvcc_program)())
    yield ranks
    for process in ranks.started:
        if process.poll() is None:
            signal_group(process)
            process.communicate()


on_both_releases = pytest.mark.parametrize(
    "ranks", [toolkits.nvcc_program, toolkits.other_nvcc], ids=["own", "other"], indirect=True
)


@on_both_releases
def test_eight_at_once_make_one_compile(daemon, ranks, gate):
    started = [ranks.start(daemon) for _ in range(8)]
    gate.open()
    assert [ranks.route(process) for process in started] == [MISS] + [JOINED] * 7


@on_both_releases
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_holder_is_replaced_by_one_waiter(daemon, ranks, gate, number):
    holder, *waiters = (ranks.start(daemon) for _ in range(3))
    gate.wait_until_reached()
    signal_group(holder, number)
    assert Run.of(holder).status != 0
    gate.open()
    assert [ranks.route(process) for process in waiters] == [MISS, JOINED]


def test_a_holder_that_hangs_is_passed_over_and_may_still_finish(daemon, ranks, gate):
    holder, *waiters = (ranks.start(daemon) for _ in range(3))
    gate.wait_until_reached()
    signal_group(holder, signal.SIGSTOP)
    gate.open()
    assert sorted(ranks.route(process) for process in waiters) == [JOINED, MISS]
    signal_group(holder, signal.SIGCONT)
    assert ranks.route(holder) == MISS


def test_every_rank_gets_its_result_when_the_daemon_dies(start_daemon, ranks, gate):
    daemon = start_daemon()
    started = [ranks.start(daemon) for _ in range(2)]
    gate.wait_until_reached()
    daemon.kill()
    gate.open()
    assert all(ranks.route(process).startswith("in this process (not kept") for process in started)


def test_a_daemon_that_hangs_delays_one_run_and_not_the_next(start_daemon, tmp_path):
    daemon = start_daemon()
    job = Job(daemon.socket, tmp_path)
    job.write("kernel.cu", storing(7))
    line = shlex.join([str(toolkits.nvcc_program()), *QUICK, "kernel.cu"])
    process = job.start("sh", "-ec", f"kill -STOP {daemon.pid}; {line}; {line}")
    _, stderr = process.communicate()
    daemon.process.send_signal(signal.SIGCONT)
    assert process.returncode == 0
    assert set(routes(stderr)[1:]) == {"in this process (not kept: the daemon hung a moment ago)"}


def test_with_program_results_off_the_program_simply_runs(start_daemon, tmp_path):
    daemon = start_daemon("--program-results", "off")
    job = Job(daemon.socket, tmp_path)
    job.write("kernel.cu", storing(7))
    route, number = job.compile()
    assert ("--program-results off" in route, number) == (True, 7)
    assert daemon.stats()["memory"]["entries"] == 0


def test_a_fleet_makes_one_compile_and_each_node_keeps_it(start_daemon, ranks, gate, tmp_path):
    with Store(tmp_path) as store:
        first = start_daemon(*store.flags())
        second = start_daemon(*store.flags(), "--cache-dir", tmp_path / "cache")
        for node in first, second:
            wait_for(node, state="ok")
        holder = ranks.start(first)
        gate.wait_until_reached()
        waiter = ranks.start(second)
        wait_for(second, waits=1)
        gate.open()
        assert (ranks.route(holder), ranks.route(waiter)) == (MISS, "by the daemon (remote)")
    for tier in "memory", "disk":
        job = ranks.started[waiter]
        assert job.compile() == (f"by the daemon ({tier})", 7)
        second.restart()
