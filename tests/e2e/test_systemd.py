"""The daemon under socket activation, and its units."""

import os
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import processes
from harness.cli import Cli
from harness.daemon import Daemon, short_folder
from harness.paths import BUILD, TOOLKIT
from harness.wire import Connection

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd's tools")

NOBODY = 65534
KERNEL = "__global__ void k(int *p) { *p = 1; }"


@pytest.fixture(scope="module")
def prefix():
    """An installed tree that every user can run, beside a folder that every user can write."""
    folder = short_folder()
    folder.chmod(0o777)
    processes.output_of("cmake", "--install", BUILD, "--prefix", folder / "prefix")
    yield folder / "prefix"
    shutil.rmtree(folder)


def readable_toolkit():
    if not all(folder.stat().st_mode & 0o001 for folder in TOOLKIT.resolve().parents):
        pytest.skip("other users cannot reach the toolkit")
    return TOOLKIT


def test_an_activated_daemon_builds_says_it_is_ready_and_pings_the_watchdog(prefix):
    path, notify_path = prefix.parent / "socket", prefix.parent / "notify"
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
    command = ["systemd-socket-activate", "--listen", path, f"-ENOTIFY_SOCKET={notify_path}"]
    command += ["-EWATCHDOG_USEC=300000", prefix / "bin/cupjd", "--toolkit", readable_toolkit()]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        notify.bind(str(notify_path))
        notify.settimeout(processes.PATIENCE_SECONDS)
        notify_path.chmod(0o666)
        with subprocess.Popen(command, stderr=subprocess.PIPE, cwd="/", **user) as daemon:
            try:
                assert b"Listening on" in daemon.stderr.readline()
                with Connection(path) as connection:
                    heard = [notify.recv(99) for _ in range(4)]
                    notify.close()
                    assert heard == [b"READY=1"] + 3 * [b"WATCHDOG=1"]
                    assert connection.build(KERNEL).expect("ok").kernels
                    assert connection.call("ping")["uid"] != 0
            finally:
                notify.close()
                daemon.terminate()
    assert daemon.returncode == 0
    assert path.is_socket()  # it is the manager's, and stays


def test_restarts_behind_a_kept_socket_lose_no_build(tmp_path):
    """The test plays the service manager, and keeps the socket while daemons come and go."""
    daemon = Daemon()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(daemon.socket))
        listener.listen(64)
        passing = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
        daemon.command = ["bash", "-c", passing, "-", *daemon.command]
        daemon.stdin = listener
        with daemon, Cli(tmp_path, socket=daemon.socket) as cli, ThreadPoolExecutor(4) as pool:
            names = [cli.write(f"{n}.cu", f"__global__ void k{n:02}() {{}}") for n in range(24)]
            builds = [pool.submit(cli.json, "build", "--arch", "90", name) for name in names]
            for finished in 2, 8, 14:
                builds[finished].result()
                daemon.restart()
            for n, build in enumerate(builds):
                assert build.result().kernels.keys() == {f"_Z3k{n:02}v"}


@pytest.mark.parametrize("scope", ["system", "user"])
def test_the_units_verify_cleanly(prefix, scope, tmp_path):
    units = sorted((prefix / "lib/systemd" / scope).iterdir())
    environment = processes.clean_environment(XDG_RUNTIME_DIR=tmp_path)
    done = processes.run(
        "systemd-analyze", f"--{scope}", "--man=no", "verify", *units, env=environment
    )
    assert (len(units), done.returncode, done.stdout + done.stderr) == (2, 0, "")


def test_the_system_unit_is_hardened(prefix):
    unit = prefix / "lib/systemd/system/cupjd.service"
    report = processes.output_of("systemd-analyze", "security", "--offline=true", unit)
    assert float(re.search(r"exposure level for cupjd.service: ([\d.]+)", report)[1]) <= 3.0
