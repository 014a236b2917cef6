"""Starting, stopping and configuring cupjd."""

import shutil
from pathlib import Path

import pytest

from harness import toolkits
from harness.cli import Cli
from harness.paths import CUPJD
from harness.processes import is_running, run, wait_until
from harness.sources import SIMPLE, new_kernel


def test_a_second_daemon_on_the_socket_is_refused(daemon):
    second = run(*daemon.command, env=daemon.environment)
    assert second.returncode != 0
    assert str(daemon.socket) in second.stderr
    assert daemon.call("ping")["pid"] == daemon.pid


def test_a_dead_daemon_leaves_no_workers_and_its_socket_is_taken_over(start_daemon):
    daemon = start_daemon()
    daemon.build(SIMPLE)
    workers = daemon.worker_pids()
    daemon.kill()
    wait_until(lambda: not any(map(is_running, workers)), "the workers exit")
    assert daemon.socket.is_socket()

    daemon.start()
    assert "kernel" in daemon.build(SIMPLE).kernels


def test_stop_finishes_the_builds_in_flight_and_removes_the_socket(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as connection:
        connection.send_build(new_kernel())
        connection.send("stop")
        assert [connection.reply().code for _ in range(2)] == ["ok", "ok"]
    wait_until(lambda: not is_running(daemon.pid), "the daemon exits")
    assert not daemon.socket.exists()


def test_the_daemon_itself_loads_no_nvidia_code(daemon):
    daemon.build(SIMPLE)
    mapped = Path(f"/proc/{daemon.pid}/maps").read_text()
    assert not [name for name in ("libnvrtc", "libnvJitLink", "libcuda") if name in mapped]


def test_a_file_in_the_sockets_place_is_left_alone(daemon):
    precious = daemon.folder / "precious"
    precious.write_text("keep me")
    assert run(CUPJD, "--socket", precious).returncode != 0
    assert precious.read_text() == "keep me"


def test_a_socket_path_that_is_too_long_is_refused_and_not_cut(tmp_path):
    assert run(CUPJD, "--socket", tmp_path / ("x" * 120)).returncode != 0
    assert not any(path.is_socket() for path in tmp_path.iterdir())


@pytest.mark.parametrize("flag", ["--frobnicate", "--workers=many", "--gpu=maybe"])
def test_a_bad_flag_is_named(flag, tmp_path):
    done = run(CUPJD, "--socket", tmp_path / "socket", flag)
    assert done.returncode == 2
    assert flag.partition("=")[0] in done.stderr


def test_missing_builtins_are_found_at_start_and_by_doctor(start_daemon, tmp_path):
    # CUDA 12's, as the loader's cache may lead to those of the installed toolkit.
    (tmp_path / "lib").mkdir()
    shutil.copy(toolkits.nvrtc_of(toolkits.cuda12()), tmp_path / "lib")
    daemon = start_daemon(toolkits=[tmp_path], environment={"LD_LIBRARY_PATH": None})
    assert "libnvrtc-builtins" in daemon.log

    assert "libnvrtc-builtins" in daemon.fail("unavailable", SIMPLE).explanation
    assert daemon.stats()["memory"]["entries"] == 0
    with Cli(tmp_path, socket=daemon.socket) as cli:
        doctor = cli.run("doctor", status=None)
    assert doctor.returncode != 0
    assert "libnvrtc-builtins" in doctor.stdout + doctor.stderr
