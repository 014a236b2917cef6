"""Each target's first inputs, made by the real cupjd and nvcc from the sources here."""

import base64
import sqlite3
import struct
from contextlib import closing, redirect_stderr
from io import StringIO
from pathlib import Path

from harness.cli import Cli
from harness.daemon import Daemon
from harness.toolkits import archive, nvcc
from harness.wire import FILE, NO_TRUST, STAMP, encode

KERNEL = """
__constant__ int table[4];
template <class T> __global__ void f(T *p) { __shared__ T s[8]; s[*p] = table[*p]; *p = s[1]; }
template __global__ void f<int>(int *);
"""
PREAMBLE = b"""// a \\
b
/* c */ #define X \\\r
  1 /* d */
#ifndef Y
# include <a.h> // e
#else
#endif
#undef LONG
typedef int T; namespace n { template <class U> int f(U) { return 1; } }
#include "b.h"
#pragma once
"""
SOURCE = {"name": "/src/a.cu", "data": KERNEL, "names": ["f<int>"], "options": ["-DN=4", "-I", "x"]}
JIT = {"max_registers": 32, "lto": True, "kernels_used": ["f"], "cache_mode": "ca"}


def build(*inputs, **fields):
    return {"id": 1, "op": "build", "arch": "sm_90", "raw": True, "inputs": inputs, **fields}


def builds(folder):
    (folder / "served.h").write_text(KERNEL)
    return [
        *(build(SOURCE, emit=emit) for emit in ("cubin", "ptx", "ltoir", "relocatable")),
        build(SOURCE, arch=["sm_80", "9.0a"], jit=JIT),
        build(SOURCE, arch="native", linker="driver", verify=True, device="GPU-1", toolkit=13),
        build(SOURCE, arch=[90, "compute_90"], emit="fatbin"),
        build(SOURCE | {"options": ["-arch=sm_90", "-lineinfo"]}, arch=None, exact=True),
        build(SOURCE | {"names": ["missing"]}),
        build({"data": '#include "x.h"', "headers": {"x.h": "// \u00e9\0", "y.h": b"\xff"}}),
        build({"data": '#include "served.h"', "options": ["-I."]}, files=True, cwd=str(folder)),
        build({"data": "wrong"}),
    ]


def other_requests(images):
    stamp = STAMP.pack(FILE, NO_TRUST, 1, 2, 3, 4, 5)
    yield {"op": "answer", "ask": 1, "stamps": stamp, "contents": b"abc"}
    yield {"op": "program", "program": "ptxas", "name": "k.ptx", "command": b"-v", "source": b"x"}
    done = {"state": "done", "paths": b"a\0", "stamps": stamp, "outputs": {"code": b"abc"}}
    yield {"op": "progress", "ask": 1, **done}
    yield {"op": "progress", "ask": 1, "state": "not_kept", "reason": "it failed"}
    yield {"op": "tenant", "secret": b"0123456789abcdef"}
    yield {"op": "shards"}
    yield {"op": "checksum", "stamp": 2 * stamp, "checksum": 32 * "a"}
    yield {"id": "a", "op": "ping", "wait": True}
    yield {"id": -1.5e3, "op": "stats", "format": "prometheus"}
    yield {"op": "adopt", "library": {"base64": base64.b64encode(b"/libnvrtc.so").decode()}}
    offer = {"op": "bring", "stamp": "1:2", "path": "/libnvrtc.so", "size": 3}
    yield offer
    yield {**offer, "library": b"ab", "builtins": b"c"}
    for image in images:
        yield {"op": "inspect", "data": image}
        yield build({"data": image})
        yield build(SOURCE, {"data": image})


def reply_to(daemon, request):
    fields = {key: value for key, value in request.items() if key not in ("id", "op")}
    with daemon.connect() as connection:
        return connection.call("build", **fields)


def nvcc_images():
    host_object = nvcc(KERNEL, "-dc", "--no-compress")
    return [nvcc(KERNEL, "-fatbin", "--no-compress"), host_object, archive(host_object)]


def stored_entries(cache):
    with closing(sqlite3.connect(cache / "cache.sqlite")) as database:
        return [body for (body,) in database.execute("SELECT body FROM bodies")]


def sized(data):
    return struct.pack("<Q", len(data)) + data + b"\0"


def failed_entry(log):
    """Failures never reach the disk, so this follows manifest_encode() and outcome_encode()."""
    manifest = bytes(4) + sized(b"") * 2 + bytes(4)
    outcome = struct.pack("<IIIQ", 3, 6, 0, 1000) + sized(b"") * 2 + sized(log.encode())
    return manifest + outcome + sized(b"") * 5 + bytes(4)


def job():
    """Only a worker sees one, so this follows job_frame()."""
    texts = b"".join(map(sized, (b"sm_90", b"/src", b"GPU-0", b"")))
    strings = struct.pack("<I", 1) + sized(b"-G")
    part = bytes(4) + sized(b"a.cu") + sized(KERNEL.encode())
    return struct.pack("<5I", 1, 0, 0, 0, 7) + texts + strings * 3 + part


def recorded(folder):
    """A record file, and the log in its one entry."""
    with redirect_stderr(StringIO()), Daemon() as daemon, Cli(folder, socket=daemon.socket) as cli:
        cli.variables["CUPJ_RECORD"] = folder / "job.record"
        flags = "-DN", "--name", "f<int>", "--jit", "kernels_used=f", "--", "-arch", "sm_90"
        cli.run("build", cli.write("a.cu", KERNEL), *flags)
    whole = (folder / "job.record").read_bytes()
    return [whole, whole[whole.index(b"job\xff\n") + 5 + 16 : -1]]


def make(folder: Path):
    """The seeds, by target. `folder` is for scratch."""
    requests = builds(folder)
    with redirect_stderr(StringIO()), Daemon("--cache-dir", folder / "cache") as daemon:
        replies = [reply_to(daemon, request) for request in requests]
    images = [image["data"] for reply in replies for image in reply.get("images", [])]
    images += nvcc_images()
    failures = [failed_entry(reply.get("log", "")) for reply in replies if not reply["ok"]]
    return {
        "entry": [*stored_entries(folder / "cache"), *failures, job()],
        "image": [*images, b"compute_100f", b"9.0a"],
        "preamble": [PREAMBLE],
        "record": recorded(folder),
        "reply": [encode(reply) for reply in replies],
        "request": [encode(request) for request in (*requests, *other_requests(images))],
    }
