"""The daemon under socket activation, and its units."""

import os
import re
import shutil
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from harness import jobs, preload, processes, toolkits, users
from harness.cli import Cli
from harness.daemon import Daemon, short_folder
from harness.paths import BUILD, CUPJD, TOOLKIT
from harness.sources import new_kernel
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


@contextmanager
def behind_a_kept_socket(*flags):
    """The test plays the service manager, and keeps the socket while daemons come and go."""
    daemon = Daemon(*flags)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(daemon.socket))
        listener.listen(64)
        passing = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
        daemon.command = ["bash", "-c", passing, "-", *daemon.command]
        daemon.stdin = listener
        with daemon:
            yield daemon


def test_restarts_behind_a_kept_socket_lose_no_build(tmp_path):
    with (
        behind_a_kept_socket() as daemon,
        Cli(tmp_path, socket=daemon.socket) as cli,
        ThreadPoolExecutor(4) as pool,
    ):
        names = [cli.write(f"{n}.cu", f"__global__ void k{n:02}() {{}}") for n in range(24)]
        builds = [pool.submit(cli.json, "build", "--arch", "90", name) for name in names]
        for finished in 2, 8, 14:
            builds[finished].result()
            daemon.restart()
        for n, build in enumerate(builds):
            assert build.result().kernels.keys() == {f"_Z3k{n:02}v"}


def test_a_build_that_never_ends_does_not_hold_up_a_restart_and_is_sent_again(tmp_path):
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        daemon = stack.enter_context(behind_a_kept_socket("--workers", 1))
        wheel, record = toolkits.nvrtc_of(toolkits.release("12.1")), tmp_path / "record"
        preload.run_answers(daemon, [preload.compiling(new_kernel())], wheel, ["--record", record])
        daemon.restart()
        bare = stack.enter_context(jobs.HungJob(daemon))
        cli = stack.enter_context(Cli(tmp_path, daemon.socket))
        builds = [pool.submit(cli.build, cli.write("k.cu", new_kernel()))]
        unchanged = [
            pool.submit(preload.run_answers, daemon, [preload.compiling(new_kernel())], nvrtc)
            for nvrtc in (preload.NVRTC, wheel)
        ]
        warm = pool.submit(stack.enter_context(Cli(tmp_path, daemon.socket)).run, "warm", record)
        jobs.wait_for_queue(daemon, len(builds) + len(unchanged) + 1)

        daemon.drain()
        waiter = stack.enter_context(daemon.connect())
        handed_back = bare.reply().expect("unavailable")
        assert (handed_back["id"], handed_back["stopping"]) == (1, True)
        assert bare.connection.receive() is None
        assert daemon.process.wait(processes.PATIENCE_SECONDS) == 0

        daemon.start()
        assert waiter.build(KERNEL).code == "ok"
        assert {build.result().code for build in builds} == {"ok"}
        assert [job.result()[1] for job in unchanged] == [["by the daemon (miss)"]] * 2
        assert "1 built, 0 already there, 0 skipped" in warm.result().stderr


def test_a_socket_that_no_successor_will_get_is_closed_and_the_builds_are_finished():
    daemon = Daemon()
    daemon.command = ["systemd-socket-activate", "--listen", daemon.socket, *daemon.command]

    def is_refused():
        with suppress(ConnectionRefusedError), daemon.connect():
            return False
        return True

    with daemon, jobs.HungJob(daemon) as job:
        daemon.process.terminate()
        processes.wait_until(is_refused, "the socket is closed")
        assert job.finish().kernels
        assert daemon.process.wait(processes.PATIENCE_SECONDS) == 0


@pytest.mark.parametrize("is_journal", [True, False])
def test_only_the_journal_gets_priorities_in_place_of_a_prefix(start_daemon, is_journal):
    naming = f'JOURNAL_STREAM=$(stat -L -c %d:%i /proc/$$/fd/{2 if is_journal else 0}) exec "$@"'
    daemon = start_daemon(program=["bash", "-c", naming, "-", CUPJD])
    daemon.build(KERNEL)
    daemon.fail("compile_failed", "nonsense")
    starts = [line.partition(" uid=")[0] for line in daemon.log.splitlines() if " uid=" in line]
    prefixes = ("<6>", "<4>") if is_journal else ("cupjd: ", "cupjd: ")
    assert starts == [prefixes[0] + "miss", prefixes[1] + "compile_failed"]


def test_the_manager_is_told_why_the_daemon_did_not_start():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        notify.bind("")
        notify.settimeout(processes.PATIENCE_SECONDS)
        address = "@" + notify.getsockname()[1:].decode()
        environment = processes.clean_environment(NOTIFY_SOCKET=address)
        assert processes.run(CUPJD, "--cache-sise\nREADY", env=environment).returncode == 2
        [line] = notify.recv(4096).splitlines()
    assert line.startswith(b"STATUS=unknown flag --cache-sise")


def test_doctor_does_not_pass_over_a_system_socket_that_nobody_answers(tmp_path):
    """As in a container that has the socket's folder, and no systemd to ask."""
    (tmp_path / "run/cupj").mkdir(parents=True)
    os.mknod(tmp_path / "run/cupj/cupj.sock", stat.S_IFSOCK | 0o666)
    with Cli(tmp_path, wrapper=users.with_mount("--bind", tmp_path / "run", "/run")) as cli:
        assert re.match(r"FAULT service +/run/cupj/cupj.sock", cli.run("doctor", status=3).stdout)
        assert not cli.private_sockets()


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
