"""With no daemon to be found, the CLI starts one for the user."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cli import Cli
from harness.processes import is_running, wait_until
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
