"""What cupj builds runs on the GPU, and gives the right numbers."""

import pytest

from harness.paths import TEST_PROGRAMS
from harness.processes import clean_environment, output_of
from harness.sources import CALLEE, CALLER, CUB_REDUCTION, PARENT_AND_CHILD, SIMPLE, kernel

pytestmark = pytest.mark.gpu
with_each_linker = pytest.mark.parametrize("linker", ["nvjitlink", "driver"])

FOUR_MODULES = [
    kernel("x[threadIdx.x] = add(x[threadIdx.x]);", before="__device__ float add(float);"),
    "__device__ float scale(float); __device__ float add(float x) { return scale(x) + 1; }",
    "__device__ float square(float); __device__ float scale(float x) { return 3 * square(x); }",
    "__device__ float square(float x) { return x * x; }",
]


@with_each_linker
def test_four_ptx_modules_call_each_other(build, gpu, nvrtc, linker):
    modules = [nvrtc.ptx(text, "-rdc=true", arch="compute_75") for text in FOUR_MODULES]
    reply = build(*modules, linker=linker)
    assert linker in reply["linker"].lower()
    assert gpu.launch(reply.image, [0, 1, 2, 3], threads=4) == [1, 4, 13, 28]


def test_a_kernel_from_a_string_needs_no_architecture(daemon, gpu):
    images = {image["arch"]: image["data"] for image in daemon.build(SIMPLE, arch=None)["images"]}
    assert gpu.launch(images[gpu.arch], [1, 2, 3], threads=3) == [2, 4, 6]


def test_a_c_program_goes_from_a_string_or_a_file_to_a_launch(daemon, tmp_path):
    file = tmp_path / "kernel.cu"
    file.write_text(kernel("x[threadIdx.x] += 10;"))
    environment = clean_environment(CUPJ_SOCKET=daemon.socket)
    printed = output_of(TEST_PROGRAMS / "launch", SIMPLE, file, env=environment)
    assert printed.splitlines() == ["2 4 6 8", "11 12 13 14"]


@with_each_linker
def test_a_parent_kernel_launches_children(build, gpu, linker):
    numbers = gpu.launch(build(PARENT_AND_CHILD, linker=linker).image, [-1] * 64, threads=8)
    expected = [parent + 0.1 * child for parent in range(8) for child in range(8)]
    assert numbers == pytest.approx(expected)


def test_an_lto_link_runs(build, gpu):
    assert gpu.launch(build(CALLER, CALLEE, jit={"lto": True}).image, [21]) == [42]


def test_a_cub_block_reduction_sums(build, gpu):
    assert gpu.launch(build(CUB_REDUCTION).image, range(128), threads=128)[0] == sum(range(128))
