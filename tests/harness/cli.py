"""cupj-client, with a home, a cache and a private socket of the test's own."""

import json
import shutil
from contextlib import suppress

from harness import processes
from harness.daemon import short_folder
from harness.paths import CUPJ_CLIENT, TOOLKIT
from harness.wire import Connection, Reply


class Cli:
    """Runs in `folder`. Private daemons that it started end with its `with` block."""

    def __init__(self, folder, socket=None, program=CUPJ_CLIENT, wrapper=()):
        self.wrapper = wrapper
        self.program = program
        self.folder = folder
        self.sandbox = short_folder()
        self.variables = {
            "CUPJ_SOCKET": socket,
            "CUPJD_FLAGS": f"--toolkit {TOOLKIT}",
            "CUDA_VISIBLE_DEVICES": "",
        }
        for variable in "XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "HOME", "TMPDIR":
            self.variables[variable] = self.sandbox / variable.lower()
            self.variables[variable].mkdir(mode=0o700)
        if not socket:  # a private daemon has no stderr that we could read
            for variable in "ASAN_OPTIONS", "UBSAN_OPTIONS":
                self.variables[variable] = f"log_path={self.sandbox}/sanitizer"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            for socket in self.private_sockets():
                self._stop_daemon(socket)
            for report in self.sandbox.glob("sanitizer.*"):
                processes.assert_no_sanitizer_report(report.read_text())
        finally:
            shutil.rmtree(self.sandbox)

    @staticmethod
    def _stop_daemon(socket):
        with suppress(FileNotFoundError, ConnectionError), Connection(socket) as connection:
            pid = connection.call("ping")["pid"]
            connection.call("stop")
            processes.wait_until(lambda: not processes.is_running(pid), "the daemon exits")

    def private_sockets(self):
        return [path for path in self.sandbox.rglob("*") if path.is_socket()]

    def write(self, name, content):
        """Makes a file for the CLI to read, and returns its name."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def run(self, *arguments, status=0, stdin=""):
        """Runs a command that must exit with `status`; None allows any."""
        environment = processes.clean_environment(**self.variables)
        done = processes.run(
            *self.wrapper,
            self.program,
            *arguments,
            cwd=self.folder,
            env=environment,
            input=stdin,
            errors="replace",
        )
        processes.assert_no_sanitizer_report(done.stderr)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def json(self, command, *arguments, **options):
        return Reply(json.loads(self.run(command, "--json", *arguments, **options).stdout))

    def build(self, *arguments, output="image"):
        """The reply to a build for sm_90, with the image that the CLI wrote."""
        reply = self.json("build", "--arch", "sm_90", "-o", output, *arguments, status=None)
        if reply["ok"]:
            reply["images"][0]["data"] = (self.folder / output).read_bytes()
        return reply
