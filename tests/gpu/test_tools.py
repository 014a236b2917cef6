"""What cupj makes of a run of nvcc from another place runs on the GPU."""

import pytest

from harness import toolkits
from harness.programs import FINISHED, HIT, MISS

pytestmark = pytest.mark.gpu

# The names of its internal variable and function hold the source's path.
SOURCE = """
namespace {
__device__ float offset = 5;
__device__ __noinline__ float twice(float x) { return 2 * x + offset++; }
}
extern "C" __global__ void kernel(float *x) { *x = twice(*x); }
"""
MAIN = """
#include <cstdio>
int main() {
    float x = 3, *on_gpu;
    cudaMalloc(&on_gpu, sizeof x);
    cudaMemcpy(on_gpu, &x, sizeof x, cudaMemcpyHostToDevice);
    cudaMemcpyToSymbol(offset, &x, sizeof x);
    kernel<<<1, 1>>>(on_gpu);
    cudaMemcpy(&x, on_gpu, sizeof x, cudaMemcpyDeviceToHost);
    printf("%g", x);
}
"""


def compile_in(job, gpu, folder, text, *options):
    source = job.write(f"{folder}/kernel.cu", text)
    run = job.run(toolkits.nvcc_program(), f"-arch={gpu.arch}", *options, source, "-o", "out.o")
    assert run.status == 0, run.stderr
    return run.route


def test_a_cubin_from_another_place_runs(job, gpu):
    for folder, route in ("ann", MISS), ("bob", HIT), ("charlotte", FINISHED):
        assert compile_in(job, gpu, folder, SOURCE, "-cubin", "-lineinfo") == route
        assert gpu.launch((job.folder / "out.o").read_bytes(), [3]) == [11]


def test_an_object_from_another_place_links_and_runs(job, gpu):
    for folder, route in ("ann", MISS), ("bob", FINISHED):
        assert compile_in(job, gpu, folder, SOURCE + MAIN, "-c") == route
        assert job.run_plainly(toolkits.nvcc_program(), "out.o", "-o", "program").status == 0
        assert job.run_plainly("./program").stdout == "9"
