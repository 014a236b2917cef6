"""Makes calls to an NVRTC, and prints all that they returned as JSON.

    nvrtc_calls.py LIBRARY PROGRAMS

PROGRAMS is JSON: a list of programs, each a list of calls, each a method of `Program` and its
arguments. A program may also be ["threads", PROGRAMS], ["fork", PROGRAMS] or ["wait"].
"""

import ctypes
import hashlib
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

nvrtc = ctypes.CDLL(sys.argv[1])
nvrtc.nvrtcGetErrorString.restype = c_char_p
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
        kinds += ["NVVM"] * hasattr(nvrtc, "nvrtcGetNVVM")
        return {kind: self.get(kind) for kind in kinds}

    def lowered(self, expression):
        name = c_char_p(b"untouched")
        status = nvrtc.nvrtcGetLoweredName(self.handle, raw(expression), byref(name))
        return [status, name.value and name.value.decode()]

    def null_outputs(self):
        functions = ["CUBIN", "CUBINSize", "PTX", "PTXSize", "ProgramLog", "ProgramLogSize"]
        statuses = [getattr(nvrtc, f"nvrtcGet{each}")(self.handle, None) for each in functions]
        return [*statuses, nvrtc.nvrtcGetLoweredName(self.handle, b"k", None)]

    def pch(self):
        size = c_size_t(7)
        status = nvrtc.nvrtcGetPCHHeapSizeRequired(self.handle, byref(size))
        return [nvrtc.nvrtcGetPCHCreateStatus(self.handle), status, size.value]

    def cancel_after(self, calls):
        """Sets a flow callback that says to go on so many times, and from then on to cancel."""
        self.verdicts = iter([0] * calls)
        self.callback = FlowCallback(lambda payload, _: next(self.verdicts, 1) if payload else 0)
        return nvrtc.nvrtcSetFlowCallback(self.handle, self.callback, c_void_p(1))

    def queries(self):
        major, minor, count, archs = c_int(), c_int(), c_int(), (c_int * 64)()
        statuses = [nvrtc.nvrtcVersion(byref(major), byref(minor)), nvrtc.nvrtcVersion(None, None)]
        statuses += [nvrtc.nvrtcGetNumSupportedArchs(byref(count))]
        statuses += [nvrtc.nvrtcGetSupportedArchs(archs)]
        texts = [nvrtc.nvrtcGetErrorString(status).decode() for status in range(-1, 20)]
        return [statuses, major.value, minor.value, archs[: count.value], texts]

    def destroy(self):
        return [nvrtc.nvrtcDestroyProgram(byref(self.handle)), self.handle.value is None]


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def in_child(programs):
    reading, writing = os.pipe()
    if not os.fork():
        os.write(writing, json.dumps(list(map(run, programs))).encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        return json.load(pipe)


def run(calls):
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


print(json.dumps(list(map(run, json.loads(sys.argv[2])))))
