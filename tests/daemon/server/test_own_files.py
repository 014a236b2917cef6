"""The daemon notices when a file of its own is removed or replaced, and recovers."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest

from harness import jobs, processes
from harness.cli import Cli
from harness.daemon import Daemon
from harness.paths import BUILD, CUPJD, TOOLKIT
from harness.sources import SIMPLE, new_kernel
from harness.wire import Connection


def pid_at(socket):
    def ping():
        with suppress(OSError), Connection(socket) as connection:
            return connection.call("ping")["pid"]

    return processes.wait_until(ping, "a daemon answers")


def test_a_socket_that_was_removed_is_made_again_for_everybody(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as earlier:
        earlier.call("ping")
        daemon.socket.unlink()
        assert pid_at(daemon.socket) == daemon.pid
        assert earlier.build(SIMPLE).code == "ok"
    assert daemon.socket.stat().st_mode & 0o666 == 0o666


@pytest.mark.parametrize("removed", ["socket", "folder"])
def test_the_next_client_is_served_and_stop_finds_its_daemon(tmp_path, removed):
    with Cli(tmp_path) as cli:
        cli.run("start")
        [socket] = cli.private_sockets()
        first = pid_at(socket)
        socket.unlink() if removed == "socket" else shutil.rmtree(socket.parent)
        assert cli.build(cli.write("k.cu", SIMPLE)).code == "ok"
        assert socket.parent.stat().st_mode & 0o777 == 0o700
        second = pid_at(socket)
        assert "no daemon" not in cli.run("stop").stderr
        processes.wait_until(
            lambda: not any(map(processes.is_running, [first, second])), "both end"
        )
        assert "stopping" in socket.with_name(f"{socket.name}.log").read_text()


def test_a_log_that_a_client_has_made_anew_is_taken_up(tmp_path):
    with Cli(tmp_path) as cli:
        cli.run("start")
        [socket] = cli.private_sockets()
        log, daemon = socket.with_name(f"{socket.name}.log"), pid_at(socket)
        (cli.folder / cli.write("new.log", "earlier\n")).rename(log)
        processes.wait_until(lambda: log.samefile(f"/proc/{daemon}/fd/2"), "it has the new log")
        cli.run("stop")
        processes.wait_until(lambda: not processes.is_running(daemon), "it ends")
        assert log.read_text().startswith("earlier\n")
        assert "stopping" in log.read_text()


def test_a_daemon_that_was_succeeded_ends_and_leaves_the_others_socket(start_daemon):
    old = start_daemon()
    os.kill(old.pid, signal.SIGSTOP)
    for file in old.folder.glob("socket*"):
        file.unlink()
    new = Daemon()
    new.socket, new.command = old.socket, old.command
    with new:
        os.kill(old.pid, signal.SIGCONT)
        assert old.process.wait(processes.PATIENCE_SECONDS) == 0
        assert pid_at(old.socket) == new.pid
        assert old.socket.with_name("socket.lock").exists()


def test_the_daemons_of_slurm_jobs_share_the_cache_and_leave_no_file(tmp_path):
    with Cli(tmp_path) as cli:
        tiers = []
        for job in 1, 2:
            cli.variables["SLURM_JOB_ID"] = job
            tiers.append(cli.build(cli.write("k.cu", SIMPLE))["cache"])
            processes.wait_until(lambda: cli.json("stats")["disk"]["entries"], "it is stored")
        folder = cli.private_sockets()[0].parent
        for job in 1, 2:
            cli.variables["SLURM_JOB_ID"] = job
            cli.run("stop")
        assert tiers == ["miss", "disk"] and list(folder.iterdir()) == []


def test_an_upgrade_under_a_running_daemon_leaves_it_its_own_worker(start_daemon, tmp_path):
    for folder in "bin", "lib/cupj":
        shutil.copytree(BUILD / folder, tmp_path / folder)
    daemon = start_daemon(program=[tmp_path / "bin/cupjd"])
    (tmp_path / "lib/cupj/cupj-worker").unlink()
    shutil.copy("/bin/false", tmp_path / "lib/cupj/cupj-worker")
    os.kill(jobs.fork_server_pid(daemon), signal.SIGKILL)
    processes.wait_until(lambda: "loaded again" in daemon.log, "it has noticed")
    assert daemon.attempt(SIMPLE).code == "ok"


def test_a_log_that_nobody_reads_holds_up_no_build(tmp_path):
    socket = tmp_path / "s"
    command = [CUPJD, "--socket", socket, "--toolkit", TOOLKIT]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as daemon:
        try:
            pid_at(socket)
            with Connection(socket) as connection:
                for _ in range(300):  # lines that are more than a pipe holds
                    connection.call("build", **{"x" * 600: 1}).expect("bad_request")
                assert connection.build(new_kernel()).code == "ok"
        finally:
            daemon.terminate()
        assert daemon.wait(processes.PATIENCE_SECONDS) == 0
