"""A lone source gives the very bytes that NVRTC gives in the caller's process."""

import pytest

from harness import preload
from harness.paths import toolkit_includes
from harness.sources import BROKEN, RESOURCEFUL, kernel, source

HALVES = kernel("*x = __half2float(__hneg(__float2half(*x)));", before="#include <cuda_fp16.h>")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Debug information records the current folder."""
    monkeypatch.chdir(tmp_path)
    return str(tmp_path)


def fresh_cubin(text, *options):
    """NVRTC numbers its calls through the life of a process, and debug information shows that."""
    calls = [*preload.compiling(text, *options, name="kernel.cu"), ["whole", "CUBIN"]]
    return preload.real_answers([calls])[0][-2].encode("latin-1")


@pytest.mark.parametrize("options", ["", "--use_fast_math -std=c++20", "-lineinfo", "-G"])
@pytest.mark.parametrize("text", [RESOURCEFUL, HALVES], ids=["plain", "toolkit header"])
def test_a_cubin_is_nvrtcs_own(daemon, folder, text, options):
    reply = daemon.build(source(text, *options.split()), cwd=folder)
    includes = [f"-I{each}" for each in toolkit_includes()]
    assert reply.image == fresh_cubin(text, *options.split(), *includes)


@pytest.mark.parametrize("options", ["", "-lineinfo", "-G"])
def test_a_cubin_from_served_headers_is_nvrtcs_own(cli, options):
    cli.write("include/half.h", "__device__ float half(float x) { return x / 2; }")
    text = kernel("*x = half(*x);", before="#include <half.h>")
    reply = cli.build(cli.write("kernel.cu", text), "-I", "include", "--", *options.split())
    assert reply.expect("ok").image == fresh_cubin(text, "-Iinclude", *options.split())


def test_ptx_is_nvrtcs_own(daemon, nvrtc):
    reply = daemon.build(source(RESOURCEFUL), emit="ptx", arch="compute_90")
    assert reply.ptx.rstrip("\0") == nvrtc.ptx(RESOURCEFUL)


def test_an_exact_build_gives_each_of_nvrtcs_outputs(daemon, nvrtc):
    reply = daemon.build(source(RESOURCEFUL, "-arch=sm_90"), arch=None, exact=True)
    images = {image["type"]: image["data"] for image in reply["images"]}
    assert reply["nvrtc_status"] == 0
    assert images.keys() == {"cubin", "ptx"} and {"ltoir", "optixir"} <= set(reply["empty"])
    assert images["cubin"] == nvrtc.cubin(RESOURCEFUL)


@pytest.mark.parametrize("text", [BROKEN, HALVES], ids=["an error", "no toolkit headers"])
def test_an_exact_build_fails_where_nvrtc_does(daemon, text):
    reply = daemon.fail("compile_failed", source(text, "-arch=sm_90"), arch=None, exact=True)
    assert reply["nvrtc_status"] == 6  # NVRTC_ERROR_COMPILATION
    assert reply["raw_log"].endswith(b"\0")
