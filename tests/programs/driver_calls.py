"""Has the driver compile PTX, and prints a line for each argument.

N is a kernel of that number, and slowN one that takes a second. Both print a hash of the code.
"error" prints the driver's error, and N,N,... compiles on that many threads. The kernels' name is
$KERNEL. Until a line can be read, "wait" sleeps, "spin" spins, and "read" reads files.
"""

import ctypes
import hashlib
import os
import re
import select
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

INPUT_PTX = 1

cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0


def ptx(word):
    steps, number = (
        1200 if "slow" in word else 3500 if "long" in word else 1,
        re.sub(r"\D", "", word) or word,
    )
    body = "".join(f"mad.lo.u32 %r{n + 1}, %r{n}, %r{n // 2}, {number};\n" for n in range(steps))
    return f"""{"(" * word.count("(")}.version 7.0\n.target sm_75\n.address_size 64
        // {word.strip("(")}
        .visible .entry {os.environ["KERNEL"]}(.param .u64 out) {{
        .reg .u32 %r<{steps + 1}>; .reg .u64 %p;
        ld.param.u64 %p, [out]; ld.global.u32 %r0, [%p];
        {body} st.global.u32 [%p], %r{steps}; ret; }}\n""".encode()


def compiled(word):
    state, image, size, text = c_void_p(), c_void_p(), c_size_t(), ptx(word)
    assert cuda.cuCtxSetCurrent(context) == cuda.cuLinkCreate_v2(0, None, None, byref(state)) == 0
    given = text, c_size_t(len(text) + 1), b"mix.ptx"
    if error := cuda.cuLinkAddData_v2(state, INPUT_PTX, *given, 0, None, None):
        return f"error {error}"
    assert cuda.cuLinkComplete(state, byref(image), byref(size)) == 0
    return hashlib.sha256(ctypes.string_at(image, size.value)).hexdigest()[:16]


for argument in sys.argv[1:]:
    if argument == "wait":
        sys.stdin.readline()
    elif argument in ("spin", "read"):
        while not select.select([sys.stdin], [], [], 0)[0]:
            if argument == "read":
                Path(sys.executable).read_bytes() + bytes(1 << 26)
    elif argument == "_exit":
        os._exit(0)
    elif "," in argument:
        print(*ThreadPoolExecutor().map(compiled, argument.split(",")), flush=True)
    else:
        print(compiled(argument), flush=True)
