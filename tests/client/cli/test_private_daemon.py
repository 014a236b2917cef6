"""With no daemon to be found, the CLI starts one for the user."""

import fcntl
import os
import resource
import signal
import socket as sockets
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.cli import Cli
from harness.processes import is_running, output_of, wait_until
from harness.sources import SIMPLE
from harness.wire import Connection

pytestmark = pytest.mark.skipif(
    os.path.exists("/run/cupj/cupj.sock"), reason="the CLI would use this node's own daemon"
)


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path) as runner:
        runner.write("kernel.cu", SIMPLE)
        yield runner


def private_pid(cli):
    [socket] = cli.private_sockets()
    with Connection(socket) as connection:
        return connection.call("ping")["pid"]


def test_many_ranks_starting_at_once_get_one_daemon_and_one_compile(cli):
    with ThreadPoolExecutor(12) as ranks:
        replies = list(ranks.map(lambda n: cli.build("kernel.cu", output=f"out{n}"), range(12)))
    assert [reply.expect("ok")["cache"] for reply in replies].count("miss") == 1
    assert len(cli.private_sockets()) == 1
    assert cli.json("stats")["requests"] == 12
    assert list(cli.sandbox.rglob("*.start")) == []


def test_start_gives_a_detached_daemon_with_the_users_flags_and_stop_ends_it(cli):
    cli.variables["CUPJD_FLAGS"] += " --workers 3"
    cli.run("start")
    pid = private_pid(cli)
    assert os.getsid(pid) != os.getsid(0)
    assert cli.json("stats")["workers"]["slots"] == 3

    cli.run("start")
    assert private_pid(cli) == pid
    cli.run("stop")
    wait_until(lambda: not is_running(pid), "the daemon exits")
    assert cli.private_sockets() == []


def test_each_slurm_job_has_its_own_daemon(cli):
    for job in "101", "102":
        cli.variables["SLURM_JOB_ID"] = job
        cli.run("start")
    assert len(cli.private_sockets()) == 2


def test_it_needs_no_runtime_folder_and_no_home(cli):
    cli.variables |= {"XDG_RUNTIME_DIR": None, "XDG_CACHE_HOME": None, "HOME": "/dev/null"}
    assert "kernel" in cli.build("kernel.cu").expect("ok").kernels
    [socket] = cli.private_sockets()
    assert socket.parent.stat().st_mode & 0o077 == 0


def test_a_daemon_that_cannot_start_says_why(cli):
    cli.variables["CUPJD_FLAGS"] = "--frobnicate"
    assert "--frobnicate" in cli.run("start", status=3).stderr


def start_after(cli, statements, *wrapper):
    """Starts the daemon from a process that has run these, and returns its pid."""
    script = f"import os, resource, sys\n{statements}\nos.execv(sys.argv[1], sys.argv[1:])"
    cli.wrapper = *wrapper, sys.executable, "-c", script
    cli.run("start")
    cli.wrapper = ()
    return private_pid(cli)


def private_log(cli):
    [socket] = cli.private_sockets()
    return Path(f"{socket}.log").read_text()


def test_a_rank_that_is_bound_to_a_core_gives_a_daemon_on_all_cores(cli):
    cores = os.sched_getaffinity(0)
    if len(cores) < 2:
        pytest.skip("needs two cores")
    pid = start_after(cli, f"os.sched_setaffinity(0, [{min(cores)}])")
    assert os.sched_getaffinity(pid) >= cores


def test_a_ranks_soft_limits_are_lifted(cli):
    low = {"CPU": 50, "FSIZE": 100, "STACK": 1 << 20, "NOFILE": 64}
    pid = start_after(
        cli,
        f"""for name, soft in {low}.items():
    limit = getattr(resource, "RLIMIT_" + name)
    resource.setrlimit(limit, (soft, resource.getrlimit(limit)[1]))""",
    )
    for limit in resource.RLIMIT_CPU, resource.RLIMIT_FSIZE:
        assert resource.prlimit(pid, limit)[0] in (resource.getrlimit(limit)[1], -1)
    assert resource.prlimit(pid, resource.RLIMIT_STACK)[0] == 8 << 20
    assert resource.prlimit(pid, resource.RLIMIT_NOFILE)[0] >= 1024
    assert "kernel" in cli.build("kernel.cu").expect("ok").kernels


def test_what_cannot_be_lifted_is_named_in_the_log(cli):
    unprivileged = ["setpriv", "--bounding-set=-sys_resource,-sys_nice"] * (os.geteuid() == 0)
    pid = start_after(
        cli,
        """resource.setrlimit(resource.RLIMIT_CPU, (50, 500))
resource.setrlimit(resource.RLIMIT_NICE, (0, 0))
os.setpriority(os.PRIO_PROCESS, 0, 19)""",
        *unprivileged,
    )
    assert resource.prlimit(pid, resource.RLIMIT_CPU) == (500, 500)
    assert "hard limit on CPU time (ulimit -t): 500 seconds" in private_log(cli)
    assert "nice value of 19" in private_log(cli)


def test_a_ranks_priorities_and_umask_stay_its_own(cli):
    pid = start_after(
        cli,
        """os.umask(0)
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
with open("/proc/self/oom_score_adj", "w") as score:
    score.write("1000")""",
        *("ionice", "--class", "idle"),
    )
    assert os.sched_getscheduler(pid) == os.SCHED_OTHER
    assert "Umask:\t0077" in Path(f"/proc/{pid}/status").read_text()
    assert "idle" not in output_of("ionice", "--pid", pid)
    score = int(Path(f"/proc/{pid}/oom_score_adj").read_text())
    assert score == 0 or "keeps its starter's oom_score_adj" in private_log(cli)


def test_the_daemon_gets_only_the_variables_that_it_needs(cli):
    needed = {"SLURM_JOB_ID": "7", "SSL_CERT_DIR": str(cli.folder), "CUDA_MPS_LOG_DIRECTORY": "m"}
    others = "NOTIFY_SOCKET", "LISTEN_FDS", "WATCHDOG_USEC", "API_TOKEN", "TZDIR"
    cli.variables |= needed | dict.fromkeys(others, "1")
    cli.run("start")
    entries = Path(f"/proc/{private_pid(cli)}/environ").read_text().split("\0")[:-1]
    given = dict(entry.split("=", 1) for entry in entries)
    assert needed.items() <= given.items() and "ASAN_OPTIONS" in given
    assert not given.keys() & {*others, "CUDA_VISIBLE_DEVICES", "HOME", "CUPJD_FLAGS"}


@pytest.fixture
def folder(cli):
    """That of the private sockets."""
    made = cli.variables["XDG_RUNTIME_DIR"] / "cupj"
    made.mkdir(mode=0o700)
    return made


@pytest.mark.parametrize("command", [["start"], ["run", "--", "true"]])
def test_a_starter_that_is_stuck_does_not_hold_up_the_next(cli, folder, command):
    with open(folder / "cupj.sock.start", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "holds the lock" in cli.run(*command).stderr
        wait_until(cli.private_sockets, "a daemon listens")
    assert "kernel" in cli.build("kernel.cu").expect("ok").kernels


def test_a_start_removes_the_files_of_dead_jobs_and_no_others(cli, folder):
    def start(job):
        cli.variables["SLURM_JOB_ID"] = job
        cli.run("start")

    start("killed")
    pid = private_pid(cli)
    start("alive")
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_running(pid), "the daemon dies")
    for name in "cupj-old.sock.start", "cupj-old.sock.log", "cupj.sock.log", "cupj-a.sock.txt":
        (folder / name).touch()
    with (
        open(folder / "cupj-locked.sock.lock", "w") as locked,
        open(folder / "cupj-starting.sock.start", "w") as starting,
        sockets.socket(sockets.AF_UNIX) as listener,
    ):
        fcntl.flock(locked, fcntl.LOCK_EX)
        fcntl.flock(starting, fcntl.LOCK_EX)
        listener.bind(str(folder / "cupj-listening.sock"))
        listener.listen()
        start("new")
    assert {path.name for path in folder.iterdir()} == {
        *(f"cupj-{job}.sock{end}" for job in ("alive", "new") for end in ("", ".lock", ".log")),
        *("cupj-locked.sock.lock", "cupj-starting.sock.start", "cupj-listening.sock"),
        *("cupj.sock.log", "cupj-a.sock.txt"),
    }
