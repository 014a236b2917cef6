"""A client of the bare socket, written from docs/protocol.md alone."""

import base64
import itertools
import json
import os
import socket
import stat
import struct
from pathlib import Path

from harness.processes import PATIENCE_SECONDS

STAMP = struct.Struct("<IIQQQqq")
ABSENT, FILE = 0, 1
NO_TRUST, TENANT_TRUST = 0, 2


class Reply(dict):
    """A message from the daemon, with its blobs as bytes."""

    @property
    def image(self):
        [only] = self["images"]
        return only["data"]

    @property
    def ptx(self):
        return self.image.decode()

    @property
    def kernels(self):
        return {kernel["name"]: kernel for kernel in self["images"][0]["kernels"]}

    @property
    def code(self):
        return "ok" if self["ok"] else self["error"]["code"]

    @property
    def hint(self):
        return self["error"].get("hint", "")

    @property
    def explanation(self):
        """What cupj itself says about a failure, without the vendor's log."""
        return f"{self['error']['message']}\n{self.hint}"

    def expect(self, code):
        assert self.code == code, f"{self.get('error')}\n{self.get('log', '')}"
        return self


def encode(message):
    """A message as it goes on the wire. Values of type bytes become raw blobs."""
    blobs = []

    def raw_blob(data):
        blobs.append(data)
        return {"bytes": len(data)}

    return json.dumps(message, default=raw_blob).encode() + b"\n" + b"".join(blobs)


def _stamp_and_content(path):
    try:
        status = os.stat(path)
    except OSError:
        status = None
    if not status or not stat.S_ISREG(status.st_mode):
        return STAMP.pack(ABSENT, 0, 0, 0, 0, 0, 0), b""
    identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return STAMP.pack(FILE, NO_TRUST, *identity), Path(path).read_bytes()


class Connection:
    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(PATIENCE_SECONDS)
        self._stream = self._socket.makefile("rb")
        self._ids = itertools.count(1)
        self._folders = {}
        self.last_line = b""
        self.asked_paths = []
        try:
            self._socket.connect(str(path))
        except OSError:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._stream.close()
        self._socket.close()

    def half_close(self):
        self._socket.shutdown(socket.SHUT_WR)

    def send_bytes(self, data):
        self._socket.sendall(data)

    def send(self, op, **fields):
        """Sends a request without the fields that are None, and returns its id."""
        request = {"id": next(self._ids), "op": op, **fields}
        self._folders[request["id"]] = fields.get("cwd") or ""
        self.send_bytes(encode({key: value for key, value in request.items() if value is not None}))
        return request["id"]

    def introduce(self):
        """Shows the daemon this process's PID namespace."""
        with open("/proc/self/ns/pid") as namespace:
            message = encode({"id": 0, "op": "tenant"})
            socket.send_fds(self._socket, [message], [namespace.fileno()])
        return self.reply().expect("ok")

    def send_build(self, *inputs, arch="sm_90", **fields):
        """An input is an object of the protocol, or else just its data."""
        inputs = [each if isinstance(each, dict) else {"data": each} for each in inputs]
        return self.send("build", inputs=inputs, arch=arch, **fields)

    def receive(self):
        """The next ask or reply, or None once the daemon has closed the connection."""
        self.last_line = self._stream.readline()
        if not self.last_line:
            return None
        return Reply(json.loads(self.last_line.decode(), object_hook=self._read_blob))

    def _read_blob(self, value):
        if value.keys() == {"bytes"}:
            return self._stream.read(value["bytes"])
        if value.keys() == {"base64"}:
            return base64.b64decode(value["base64"], validate=True)
        return value

    def answer(self, ask):
        paths = [os.fsdecode(path) for path in ask["paths"].split(b"\0")[:-1]]
        self.asked_paths += paths
        files = [_stamp_and_content(os.path.join(self._folders[ask["id"]], each)) for each in paths]
        answer = {"op": "answer", "ask": ask["ask"], "stamps": b"".join(s for s, _ in files)}
        if ask["want"] == "contents":
            answer["contents"] = b"".join(content for _, content in files)
        self.send_bytes(encode(answer))

    def report(self, ask, state, **fields):
        """Tells how the program is doing that `ask` said to run."""
        self.send_bytes(encode({"op": "progress", "ask": ask["ask"], "state": state, **fields}))

    def run_program(self, fields, code, **report):
        """The reply to a program that makes `code`, if it is asked to run at all."""
        self.send("program", **fields)
        message = self.receive()
        if message.get("want") != "run":
            return message
        self.report(message, "running")
        empty = {"paths": b"", "stamps": b"", "outputs": {"code": code}}
        self.report(message, "done", **empty | report)
        return self.reply()

    def reply(self):
        """The next reply. Asks that come before it are answered."""
        while (message := self.receive()) and "ask" in message:
            self.answer(message)
        assert message, "the daemon closed the connection"
        return message

    def call(self, op, **fields):
        self.send(op, **fields)
        return self.reply()

    def build(self, *inputs, **fields):
        self.send_build(*inputs, **fields)
        return self.reply()
