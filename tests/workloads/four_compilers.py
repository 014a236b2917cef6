"""Compiles COUNT kernels with each of NVRTC, nvcc, Triton and JAX. It needs no GPU.

    python3 four_compilers.py LIBNVRTC NVCC COUNT

It prints a checksum of each result.
"""

import ctypes
import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

SOURCE = 'extern "C" __global__ void scale(float *x) { *x = sinf(*x) * %d; }\n'


def with_nvrtc(number):
    library = Path(sys.argv[1])
    for builtins in library.parent.glob("libnvrtc-builtins.so.*.*"):
        ctypes.CDLL(str(builtins))
    nvrtc, program, size = ctypes.CDLL(str(library)), ctypes.c_void_p(), ctypes.c_size_t()
    source = (SOURCE % number).encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"scale.cu", 0, None, None)
    assert nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"-arch=sm_90")) == 0
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return cubin.raw


def with_nvcc(number):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "scale.cu").write_text(SOURCE % number)
        subprocess.run([sys.argv[2], "-cubin", "-arch=sm_90", "scale.cu"], cwd=folder, check=True)
        return Path(folder, "scale.cubin").read_bytes()


@triton.jit
def scale(X, FACTOR: tl.constexpr):
    tl.store(X, FACTOR * tl.load(X))


def with_triton(number):
    source = ASTSource(scale, {"X": "*fp32", "FACTOR": "constexpr"}, {"FACTOR": number})
    return triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]


def with_jax(number):
    """The weights make the executable a few MB."""
    weights = numpy.random.default_rng(number).random(1 << 20, numpy.float32)
    return numpy.asarray(jax.jit(lambda x: x * weights)(weights)).tobytes()


for number in range(2, 2 + int(sys.argv[3])):
    for make in with_nvrtc, with_nvcc, with_triton, with_jax:
        print(make.__name__, hashlib.sha256(make(number)).hexdigest())
