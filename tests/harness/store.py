"""A real Redis or Valkey on loopback, and daemons that share it."""

import os
import re
import select
import shutil
import socket
import subprocess
import threading
from contextlib import suppress

from harness import processes
from harness.paths import REPOSITORY, tool


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Store:
    def __init__(self, folder, *options, password=None):
        self.folder, self.password, self.port = folder, password, free_port()
        program = shutil.which("valkey-server") or tool("redis-server")
        self.command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.command += [*options, *(["--requirepass", password] if password else [])]
        self.key = folder / "key"
        self.key.write_text(os.urandom(32).hex() + "\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.process = subprocess.Popen(self.command, cwd=self.folder, stdout=subprocess.DEVNULL)
        processes.wait_until(self._answers, "the store answers")

    def _answers(self):
        assert self.process.poll() is None
        with suppress(ConnectionError):
            return self.call("PING")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def flags(self, key=None):
        return "--remote", f"redis://127.0.0.1:{self.port}", "--remote-key", key or self.key

    def call(self, *words):
        commands = [["AUTH", self.password]] * bool(self.password) + [words]
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(b"".join(map(_encode, commands)))
            with connection.makefile("rb") as stream:
                return [_read(stream) for _ in commands][-1]

    def counts(self):
        """The numbers in INFO."""
        pairs = (line.split(":", 1) for line in self.call("INFO").decode().split() if ":" in line)
        return {name: int(value) for name, value in pairs if value.isdigit()}


class Relay:
    """Stands for a name that a failover moves: each new connection goes to the port in `target`."""

    def __init__(self, target):
        self.target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.target)) as to:
            while True:
                [ready, *_], _, _ = select.select([client, to], [], [])
                if not (data := ready.recv(1 << 16)):
                    return
                (to if ready is client else client).sendall(data)


def manual_acl():
    """The rules that docs/fleet.md gives the user, but for the password."""
    [rules] = re.findall(r"^user cupj (.*)", (REPOSITORY / "docs/fleet.md").read_text(), re.M)
    return [rule for rule in rules.split() if not rule.startswith(">")]


def _encode(words):
    words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


def _read(stream):
    line = stream.readline()
    kind, text = line[:1], line[1:-2]
    if kind == b"*":
        return [_read(stream) for _ in range(int(text))]
    if kind == b"$":
        return stream.read(int(text) + 2)[:-2] if int(text) >= 0 else None
    if kind in b"-":
        raise ConnectionError(text)
    return int(text) if kind == b":" else text


def remote(daemon):
    return daemon.stats()["remote"]


def wait_for(daemon, **figures):
    """Waits until the daemon's figures of the fleet cache are these."""
    processes.wait_until(lambda: figures.items() <= remote(daemon).items(), f"it has {figures}")
