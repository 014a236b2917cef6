"""A real cupjd on a socket of its own."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from harness import processes
from harness.paths import CUPJD, TOOLKIT
from harness.wire import Connection


def short_folder():
    """pytest's own folders can be too long for a socket's path, which has 107 bytes."""
    return Path(tempfile.mkdtemp(prefix="cupj-test-", dir="/tmp"))


class Daemon:
    """Runs for a `with` block, and must then exit with status 0 and no sanitizer report.

    It sees no GPU unless `gpus` is true, so that a test means the same on every machine.
    `program` is the command that runs cupjd, which may begin with a wrapper such as `prlimit`.
    """

    def __init__(self, *flags, toolkits=(TOOLKIT,), gpus=False, environment=None, program=(CUPJD,)):
        self.folder = short_folder()
        self.socket = self.folder / "socket"
        self.command = [*program, "--socket", self.socket, *map(str, flags)]
        for toolkit in toolkits:
            self.command += ["--toolkit", toolkit]
        hidden = {} if gpus else {"CUDA_VISIBLE_DEVICES": ""}
        self.environment = processes.clean_environment(**hidden, **(environment or {}))
        self.stdin = None
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            shutil.rmtree(self.folder)
            raise
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            print(self.log[-4000:], file=sys.stderr)  # pytest shows it if the test failed
            shutil.rmtree(self.folder)

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.environment,
                cwd=self.folder,
                stdin=self.stdin,
                stdout=log,
                stderr=log,
            )
        processes.wait_until(self._is_ready, "the daemon answers")

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return self.call("ping", wait=True)

    def drain(self):
        """Sends SIGTERM, and waits until it has taken effect. The log has earlier runs too."""
        earlier = len(self.log)
        self.process.terminate()
        processes.wait_until(lambda: "stopping" in self.log[earlier:], "it drains")

    def stop(self):
        if not self.process:
            return
        self.process.terminate()
        try:
            status = self.process.wait(processes.PATIENCE_SECONDS)
        finally:
            self.kill()
        processes.assert_no_sanitizer_report(self.log)
        assert status == 0, self.log

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def restart(self):
        self.stop()
        self.start()

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def worker_pids(self):
        return processes.descendants(self.pid)

    def connect(self):
        return Connection(self.socket)

    def call(self, op, **fields):
        with self.connect() as connection:
            return connection.call(op, **fields).expect("ok")

    def stats(self):
        return self.call("stats")

    def attempt(self, *inputs, **fields):
        """The reply to a build, for sm_90 unless `arch` says otherwise."""
        with self.connect() as connection:
            return connection.build(*inputs, **fields)

    def build(self, *inputs, **fields):
        """The reply to a build that must succeed."""
        return self.attempt(*inputs, **fields).expect("ok")

    def fail(self, code, *inputs, **fields):
        """The reply to a build that must fail with `code`."""
        return self.attempt(*inputs, **fields).expect(code)
