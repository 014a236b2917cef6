"""A real Redis or Valkey on loopback, and daemons that share it."""

import math
import os
import re
import select
import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, suppress

from harness import processes
from harness.paths import CUPJD, REPOSITORY, tool

HAS_TLS = CUPJD.exists() and b"libhiredis_ssl" in CUPJD.read_bytes()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Authority:
    """Issues certificates. NAME.crt and NAME.key lie in its folder, and its own are "ca"."""

    def __init__(self, folder, server="IP:127.0.0.1"):
        self.folder = folder
        self.ca = self._request("ca")[0]
        self.server = self.issue("server", "-addext", f"subjectAltName={server}")
        self.client = self.issue("client")

    def _request(self, name, *options):
        request = (
            f"req -x509 -newkey ed25519 -nodes -keyout {name}.key -out {name}.crt -subj /CN={name}"
        )
        processes.output_of("openssl", *request.split(), *options, cwd=self.folder)
        return self.folder / f"{name}.crt", self.folder / f"{name}.key"

    def issue(self, name, *options):
        return self._request(name, "-CA", "ca.crt", "-CAkey", "ca.key", *options)


class Store:
    """With an authority it takes only TLS, and by default only from clients with a certificate."""

    def __init__(self, folder, *options, password=None, authority=None):
        self.folder, self.password, self.port = folder, password, free_port()
        self.authority = authority
        program = shutil.which("valkey-server") or tool("redis-server")
        self.command = [program, "--bind", "127.0.0.1", "--save", "", "--logfile", "store.log"]
        if authority:
            self.command += [
                "--port",
                0,
                "--tls-port",
                self.port,
                "--tls-ca-cert-file",
                authority.ca,
            ]
            self.command += ["--tls-cert-file", authority.server[0]]
            self.command += ["--tls-key-file", authority.server[1]]
        else:
            self.command += ["--port", self.port]
        self.command += [*options, *(["--requirepass", password] if password else [])]
        self.key = folder / "key"
        self.key.write_text(os.urandom(32).hex() + "\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.process = subprocess.Popen(map(str, self.command), cwd=self.folder)
        processes.wait_until(self._answers, "the store answers")

    def _answers(self):
        assert self.process.poll() is None
        with suppress(ConnectionError):
            return self.call("PING")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def flags(self, key=None, host="127.0.0.1"):
        scheme = "rediss" if self.authority else "redis"
        flags = "--remote", f"{scheme}://{host}:{self.port}", "--remote-key", key or self.key
        if not self.authority:
            return flags
        certificate, its_key = self.authority.client
        flags += "--remote-ca", self.authority.ca
        return *flags, "--remote-cert", certificate, "--remote-cert-key", its_key

    def _connect(self):
        connection = socket.create_connection(("127.0.0.1", self.port))
        if not self.authority:
            return connection
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.load_cert_chain(*self.authority.client)
        return context.wrap_socket(connection)

    def call(self, *words):
        commands = [["AUTH", self.password]] * bool(self.password) + [words]
        with self._connect() as connection:
            connection.sendall(b"".join(map(_encode, commands)))
            with connection.makefile("rb") as stream:
                return [_read(stream) for _ in commands][-1]

    def counts(self):
        """The numbers in INFO."""
        pairs = (line.split(":", 1) for line in self.call("INFO").decode().split() if ":" in line)
        return {name: int(value) for name, value in pairs if value.isdigit()}


class Relay:
    """Stands for a slow link, or for a name that a failover moves: each new connection goes to the
    port in `target`."""

    def __init__(self, target, bytes_a_second=math.inf):
        self.target, self.bytes_a_second = target, bytes_a_second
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
                [ready, *_], _, _ = select.select([to, client], [], [])
                if not (data := ready.recv(1 << 16)):
                    return
                (to if ready is client else client).sendall(data)
                time.sleep(len(data) / self.bytes_a_second)


def manual_acl(pattern=r"^user cupj (.*)"):
    """The rules that docs/fleet.md gives the user, but for the password."""
    [rules] = re.findall(pattern, (REPOSITORY / "docs/fleet.md").read_text(), re.M)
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


def wait_for_state(daemon, text):
    processes.wait_until(lambda: text in remote(daemon)["state"], f"its state has {text}")


def build_on_all(daemons, *inputs):
    with ExitStack() as stack:
        connections = [stack.enter_context(daemon.connect()) for daemon in daemons]
        for connection in connections:
            connection.send_build(*inputs)
        return [connection.reply().expect("ok") for connection in connections]


def compiles(daemons):
    return sum(daemon.stats()["compiles"] for daemon in daemons)
