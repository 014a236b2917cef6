"""Makes calls to an NVRTC, and prints all that they returned as JSON.

    nvrtc_calls.py LIBRARY PROGRAMS

PROGRAMS is JSON, or @FILE for a file of it: a list of programs, each a list of calls, each a method
of `Program` and its arguments. A program may also be ["threads", PROGRAMS], ["fork", PROGRAMS],
["in", FOLDER, PROGRAM], ["with", LIBRARY, PROGRAM] or ["wait"].
"""

import ctypes
import hashlib
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_double, c_int, c_size_t, c_void_p
from pathlib import Path

nvrtc = ctypes.CDLL(sys.argv[1])
FlowCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)


def raw(text):
    return None if text is None else text.encode("latin-1")


def array(texts):
    return None if texts is None else (c_char_p * len(texts))(*map(raw, texts))


class Program:
    def __init__(self):
        self.handle = c_void_p()

    def create(self, source, name, headers, count=None):
        pairs = list(headers.items()) if isinstance(headers, dict) else headers
        names, texts = array([n for n, _ in pairs]), array([t for _, t in pairs])
        count = len(pairs) if count is None else count
        return nvrtc.nvrtcCreateProgram(
            byref(self.handle), raw(source), raw(name), count, texts, names
        )

    def add_name(self, expression):
        return nvrtc.nvrtcAddNameExpression(self.handle, raw(expression))

    def compile(self, options, count=None):
        count = len(options) if count is None else count
        return nvrtc.nvrtcCompileProgram(self.handle, count, array(options))

    def get(self, kind):
        size = c_size_t(7)
        sized = getattr(nvrtc, f"nvrtcGet{kind}Size")(self.handle, byref(size))
        room = ctypes.create_string_buffer(b"?" * (size.value + 8))  # shows a write past the end
        got = getattr(nvrtc, f"nvrtcGet{kind}")(self.handle, room)
        shown = room.raw.decode("latin-1") if kind == "ProgramLog" else digest(room.raw)
        if "Compile time" in shown:  # the assembler's report has its own timing
            return [sized, got, re.sub(r"[\d.]+ ms", "ms", shown)]
        return [sized, size.value, got, shown]

    def outputs(self):
        kinds = ["ProgramLog", "CUBIN", "PTX", "LTOIR", "OptiXIR"]
        kinds += [each for each in ("NVVM", "TileIR") if hasattr(nvrtc, f"nvrtcGet{each}")]
        return {kind: self.get(kind) for kind in kinds}

    def whole(self, kind):
        size = c_size_t()
        getattr(nvrtc, f"nvrtcGet{kind}Size")(self.handle, byref(size))
        room = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(self.handle, room)
        return room.raw.decode("latin-1")

    def call(self, function, *arguments):
        """Any function, with numbers for arguments; "program" stands for the handle."""
        arguments = [c_double(each) if isinstance(each, float) else each for each in arguments]
        return getattr(nvrtc, function)(*(self.handle if a == "program" else a for a in arguments))

    def has(self, function):
        return hasattr(nvrtc, function)

    def lowered(self, expression):
        name = c_char_p(b"untouched")
        status = nvrtc.nvrtcGetLoweredName(self.handle, raw(expression), byref(name))
        return [status, name.value and name.value.decode()]

    def null_outputs(self):
        functions = ["CUBIN", "CUBINSize", "PTX", "PTXSize", "ProgramLog", "ProgramLogSize"]
        statuses = [getattr(nvrtc, f"nvrtcGet{each}")(self.handle, None) for each in functions]
        return [*statuses, nvrtc.nvrtcGetLoweredName(self.handle, b"k", None)]

    def pch(self):
        if not self.has("nvrtcGetPCHCreateStatus"):
            return None
        size = c_size_t(7)
        status = nvrtc.nvrtcGetPCHHeapSizeRequired(self.handle, byref(size))
        return [nvrtc.nvrtcGetPCHCreateStatus(self.handle), status, size.value]

    def cancel_after(self, calls):
        """Sets a flow callback that says to go on so many times, and from then on to cancel."""
        if not self.has("nvrtcSetFlowCallback"):
            return None
        self.verdicts = iter([0] * calls)
        self.callback = FlowCallback(lambda payload, _: next(self.verdicts, 1) if payload else 0)
        return nvrtc.nvrtcSetFlowCallback(self.handle, self.callback, c_void_p(1))

    def queries(self):
        major, minor, count, archs = c_int(), c_int(), c_int(), (c_int * 64)()
        statuses = [nvrtc.nvrtcVersion(byref(major), byref(minor)), nvrtc.nvrtcVersion(None, None)]
        statuses += [nvrtc.nvrtcGetNumSupportedArchs(byref(count))]
        statuses += [nvrtc.nvrtcGetSupportedArchs(archs)]
        nvrtc.nvrtcGetErrorString.restype = c_char_p
        texts = [nvrtc.nvrtcGetErrorString(status).decode() for status in range(-1, 20)]
        return [statuses, major.value, minor.value, archs[: count.value], texts]

    def destroy(self):
        return [nvrtc.nvrtcDestroyProgram(byref(self.handle)), self.handle.value is None]


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def in_child(programs):
    reading, writing = os.pipe()
    if not os.fork():
        with open(writing, "w") as pipe:
            json.dump(list(map(run, programs)), pipe)
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        return json.loads(pipe.read() or "null")  # null if NVRTC has crashed it


def run(calls):
    global nvrtc
    if calls[0] == "in":
        os.chdir(calls[1])
        os.environ["PWD"] = calls[1]  # as a shell would
        return run(calls[2])
    if calls[0] == "with":
        nvrtc = ctypes.CDLL(calls[1])
        return run(calls[2])
    if calls[0] == "threads":
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(run, calls[1]))
    if calls[0] == "fork":
        return in_child(calls[1])
    if calls[0] == "wait":
        print("waiting", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip()
    program = Program()
    return [getattr(program, name)(*arguments) for name, *arguments in calls] + [program.destroy()]


given = Path(sys.argv[2][1:]).read_text() if sys.argv[2].startswith("@") else sys.argv[2]
print(json.dumps(list(map(run, json.loads(given)))))
