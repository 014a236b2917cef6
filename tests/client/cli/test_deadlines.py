"""No wait of a client's is for ever. Each test gets its outcome while the cause still stands."""

import fcntl
import json
import os
import platform
import signal
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from harness import preload, processes
from harness.cli import Cli
from harness.paths import BUILD
from harness.preload import NVRTC, caller, compiling, real_answers
from harness.sources import SIMPLE
from harness.wire import Connection

JOB = [compiling(SIMPLE)]
NFS = """#include <sys/vfs.h>
int fstatfs(int fd, struct statfs *out) { out->f_type = 0x6969; return 0; }
int fstatfs64(int fd, struct statfs *out) { return fstatfs(fd, out); }
"""


@contextmanager
def suspended(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def mock_daemon(socket, answer):
    """Replies with the fields that `answer` gives for a request, and not at all for None."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            for request in map(json.loads, self.rfile):
                for value in request.values():
                    if isinstance(value, dict):
                        self.rfile.read(value["bytes"])
                if (fields := answer(request)) is not None:
                    reply = {"id": request["id"], "ok": True, **fields}
                    self.wfile.write(json.dumps(reply).encode() + b"\n")

    with socketserver.ThreadingUnixStreamServer(str(socket), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            server.shutdown()
            socket.unlink()


@pytest.fixture
def mocked(tmp_path):
    """A client whose socket is yet to be listened on."""
    with Cli(tmp_path) as cli:
        cli.variables["CUPJ_SOCKET"] = cli.sandbox / "mock"
        yield cli


def for_a_job(cli):
    cli.variables.update(preload.sanitizer_variables(), CUPJ_DEBUG=1, LD_LIBRARY_PATH=NVRTC.parent)
    return cli


@pytest.mark.parametrize("named", [True, False])
def test_run_starts_its_command_beside_a_suspended_daemon_which_serves_it_later(tmp_path, named):
    if not named and os.path.exists("/run/cupj/cupj.sock"):
        pytest.skip("the CLI would use this node's own daemon")
    with Cli(tmp_path) as cli:
        cli.variables["CUPJ_SOCKET"] = cli.sandbox / "named" if named else None
        socket = cli.run("start").stdout.strip()
        with Connection(socket) as connection:
            pid = connection.call("ping", wait=True)["pid"]
        resume = "sh", "-c", f'kill -CONT {pid} && exec "$@"', "sh"
        with suspended(pid):
            done = for_a_job(cli).run("run", "--require", "--", *resume, *caller(JOB))
    assert "has not answered in 2 s" in done.stderr
    assert preload.routes(done.stderr) == ["by the daemon (miss)"]


def test_doctor_names_a_daemon_that_is_suspended(start_daemon, tmp_path):
    daemon = start_daemon()
    with Cli(tmp_path, socket=daemon.socket) as cli, suspended(daemon.pid):
        assert "has been silent" in cli.run("doctor", status=3).stdout


@pytest.mark.parametrize(
    "sent, job_timeout, cause",
    [(signal.SIGSTOP, 600, "is suspended"), (signal.SIGCONT, 0.001, "has not exited")],
)
def test_stop_gives_up_on_a_daemon_that_agrees_and_then_stays(mocked, sent, job_timeout, cause):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        process.send_signal(sent)
        fields = {"pid": process.pid, "limits": {"job_timeout": job_timeout}}
        try:
            with mock_daemon(mocked.variables["CUPJ_SOCKET"], lambda _: fields):
                said = mocked.run("stop", status=3).stderr
        finally:
            process.kill()
    assert cause in said and str(process.pid) in said


def test_a_daemon_that_never_loads_an_nvrtc_is_given_up_on(mocked):
    script = """import ctypes, sys
cupj = ctypes.CDLL(sys.argv[1])
cupj.cupj_client_new.restype = ctypes.c_void_p
cupj.cupj_result_message.restype = ctypes.c_char_p
client, result = ctypes.c_void_p(cupj.cupj_client_new(None)), ctypes.c_void_p()
cupj.cupj_client_set_patience(client, 400)
cupj.cupj_provide_nvrtc(client, b"00", sys.argv[2].encode(), ctypes.byref(result))
print(cupj.cupj_result_message(result))"""
    environment = processes.clean_environment(**for_a_job(mocked).variables)
    with mock_daemon(mocked.variables["CUPJ_SOCKET"], lambda ask: None if "library" in ask else {}):
        libraries = BUILD / "lib/libcupj.so.1", NVRTC
        said = processes.output_of(sys.executable, "-c", script, *libraries, env=environment)
    assert "timeout" in said


def test_the_preload_compiles_by_itself_if_a_private_daemons_start_hangs(mocked, tmp_path):
    starter = tmp_path / mocked.write("starter", "#!/bin/sh\necho $$ > pid\nexec sleep 1000\n")
    starter.chmod(0o700)
    socket = mocked.variables["CUPJ_SOCKET"]
    with mock_daemon(socket, lambda _: {}):
        environment = preload.preloading(socket, CUPJ_CLIENT=starter)
        got, [route] = preload.answers(caller(JOB), environment, cwd=tmp_path)
    assert got == real_answers(JOB, cwd=tmp_path)
    assert "started no private daemon in 10 s" in route
    assert not processes.is_running(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("remote", [False, True])
def test_builds_are_recorded_while_another_process_holds_the_files_lock(cli, remote, tmp_path):
    if remote:
        library = tmp_path / "nfs.so"
        processes.output_of(
            "cc", "-shared", "-fPIC", tmp_path / cli.write("nfs.c", NFS), "-o", library
        )
        cli.variables.update(LD_PRELOAD=library, ASAN_OPTIONS="verify_asan_link_order=0")
    cli.write("k.cu", SIMPLE)
    cli.variables["CUPJ_RECORD"] = "job[1]"
    with open(tmp_path / "job[1]", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        cli.run("run", "--record", "job[1]", "--", "true")
        cli.build("k.cu", "-DA").expect("ok")
        assert (os.fstat(held.fileno()).st_size == 0) == remote
    cli.build("k.cu", "-DB").expect("ok")
    assert (tmp_path / f"job[1].part-{platform.node()}").exists() == remote
    cli.variables["CUPJ_RECORD"] = None
    assert "0 built, 2 already there, 0 skipped" in cli.run("warm", "job[1]").stderr
