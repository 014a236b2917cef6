"""numba-cuda compiles a kernel for several types and constants."""

import math
import time

import numpy as np
from numba import cuda


def wave(order):
    @cuda.jit
    def kernel(x):
        at = cuda.grid(1)
        x[at] = math.sin(order * x[at]) * math.exp(-x[at]) + math.erf(x[at]) * math.lgamma(1 + x[at])

    return kernel


arrays = [cuda.to_device(np.linspace(0, 1, 1 << 15, dtype=kind)) for kind in ("f4", "f8")]
start = time.perf_counter()
for order in range(1, 5):
    for array in arrays:
        wave(order)[256, 128](array)
checksum = sum(array.copy_to_host().sum() for array in arrays)
print(f"checksum {checksum:.2f} seconds {time.perf_counter() - start:.2f}")
