"""Compiles a kernel with NVRTC, as CuPy and PyTorch do. It knows nothing of cupj, and needs no GPU.

    cupj-client run --summary -- python3 nvrtc_program.py [LIBNVRTC]

Without LIBNVRTC it takes the first NVRTC of: the installed CUDA Toolkit, NVIDIA's wheel in this
Python environment, and the wheel that ./dev has fetched into this checkout.
"""

import ctypes
import os
import sys
import time
from pathlib import Path

SOURCE = b"""
extern "C" __global__ void wave(int n, const double *x, double *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = j0(x[i]) * lgamma(x[i]) + erfinv(sin(x[i]));
}
"""


def find_nvrtc() -> Path:
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    fetched = Path(__file__).resolve().parent / "../../.deps/cuda13"
    places = [(Path(toolkit), "lib*")]
    places += [(Path(folder), "nvidia/*/lib") for folder in [*sys.path, str(fetched)]]
    for folder, below in places:
        for library in folder.glob(f"{below}/libnvrtc.so.1?"):
            return library
    sys.exit("There is no NVRTC here. Try: pip install nvidia-cuda-nvrtc")


def load(library: Path) -> ctypes.CDLL:
    # NVRTC opens its builtins by name, so the loader must know them already.
    for builtins in library.parent.glob("libnvrtc-builtins.so.*.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(library))


def compile_cubin(nvrtc: ctypes.CDLL) -> bytes:
    def call(function: str, *arguments: object) -> None:
        if status := getattr(nvrtc, function)(*arguments):
            sys.exit(f"{function} failed with status {status}")

    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    call("nvrtcCreateProgram", ctypes.byref(program), SOURCE, b"wave.cu", 0, None, None)
    call("nvrtcCompileProgram", program, 1, (ctypes.c_char_p * 1)(b"-arch=sm_90"))
    call("nvrtcGetCUBINSize", program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    call("nvrtcGetCUBIN", program, cubin)
    call("nvrtcDestroyProgram", ctypes.byref(program))
    return cubin.raw


def main() -> None:
    nvrtc = load(Path(sys.argv[1]) if sys.argv[1:] else find_nvrtc())
    start = time.perf_counter()
    cubin = compile_cubin(nvrtc)
    print(f"wave.cu: a cubin of {len(cubin)} bytes in {(time.perf_counter() - start) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
