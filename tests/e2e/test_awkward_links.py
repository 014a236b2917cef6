"""Links on which the vendor's linker says too little, or reports success and drops code."""

import re

import pytest

from harness import elf
from harness.paths import toolkit_library
from harness.sources import CALLEE, CALLER, PARENT_AND_CHILD, SIMPLE, kernel
from harness.toolkits import archive, nvcc


def test_ptx_newer_than_the_linker_names_both_versions(daemon, nvrtc):
    ptx = nvrtc.ptx(SIMPLE)
    newest = re.search(r"\.version (\S+)", ptx)[1]
    reply = daemon.fail("link_failed", ptx.replace(f".version {newest}", ".version 42.7"))
    assert "42.7" in reply.explanation
    assert newest in reply.explanation


@pytest.mark.parametrize("kind", ["ltoir", "relocatable"])
def test_code_from_a_newer_toolkit_names_both_versions(daemon_with_two_toolkits, nvrtc, kind):
    newer = getattr(nvrtc, kind)(CALLEE)
    [inspected] = daemon_with_two_toolkits.call("inspect", data=newer)["images"]
    reply = daemon_with_two_toolkits.fail("link_failed", CALLER, newer, toolkit="12")
    assert "12.9" in reply.explanation
    assert inspected["version"] in reply.explanation


def test_a_cubin_for_another_architecture_names_both(daemon, nvrtc):
    alone, linked = [nvrtc.cubin(SIMPLE, arch="sm_80")], [nvrtc.relocatable(CALLEE, arch="sm_80")]
    for inputs in alone, [CALLER, *linked]:
        explanation = daemon.fail("link_failed", *inputs, arch="sm_90").explanation
        assert "sm_80" in explanation
        assert "sm_90" in explanation


def has_device_runtime(reply):
    return any("cudaCDP2LaunchDevice" in name for name in elf.machine_code(reply.image))


@pytest.mark.parametrize("jit", [{}, {"lto": True}], ids=["plain", "lto"])
def test_a_kernel_that_launches_a_kernel_needs_no_flag_and_no_path(daemon, jit):
    reply = daemon.build(PARENT_AND_CHILD, jit=jit)
    assert "kernel" in reply.kernels
    assert has_device_runtime(reply)


def test_ptx_that_launches_a_kernel_needs_no_path(daemon, nvrtc):
    assert has_device_runtime(daemon.build(nvrtc.ptx(PARENT_AND_CHILD, "-rdc=true")))


def test_the_user_may_pass_the_device_runtime_too(daemon):
    runtime = toolkit_library("libcudadevrt.a").read_bytes()
    assert has_device_runtime(daemon.build(PARENT_AND_CHILD, runtime))


def test_synchronising_on_the_device_hints_at_a_tail_launch(daemon):
    reply = daemon.attempt(kernel("cudaDeviceSynchronize();"))
    assert reply.code in ("compile_failed", "link_failed")
    assert "CUDA 12" in reply.hint
    assert "tail" in reply.hint.lower()


@pytest.mark.parametrize("jit", [{}, {"lto": True}], ids=["plain", "lto"])
def test_an_undefined_symbol_is_named(daemon, jit):
    reply = daemon.fail("link_failed", CALLER, "__device__ int unrelated;", jit=jit)
    assert "twice" in reply.explanation
    assert "twice" in reply["log"]


@pytest.mark.parametrize(
    "first, second",
    [("ptx", "ptx"), ("relocatable", "relocatable"), ("ltoir", "ltoir"), ("ltoir", "relocatable")],
)
@pytest.mark.parametrize("symbol", ["twice", "counter"])
def test_a_symbol_defined_twice_is_named(daemon, nvrtc, symbol, first, second):
    text = {"twice": CALLEE, "counter": "__device__ int counter = 1;"}[symbol]
    user = {"twice": CALLER, "counter": kernel("*x = counter;", "extern __device__ int counter;")}
    one = getattr(nvrtc, first)(text, "-rdc=true", name="one.cu")
    other = getattr(nvrtc, second)(text + "__device__ int other;", "-rdc=true", name="other.cu")
    assert symbol in daemon.fail("link_failed", user[symbol], one, other).explanation


WITHOUT_RDC = {
    "cubin": lambda nvrtc: nvrtc.cubin(SIMPLE),
    "fatbin": lambda nvrtc: nvcc(SIMPLE, "-fatbin"),
    "object": lambda nvrtc: nvcc(SIMPLE, "-c"),
    "library": lambda nvrtc: archive(nvcc(SIMPLE, "-c")),
}


@pytest.mark.parametrize("type", WITHOUT_RDC)
def test_code_built_without_rdc_is_refused_and_not_dropped(daemon, nvrtc, type):
    reply = daemon.fail("bad_request", CALLEE, {"name": "whole", "data": WITHOUT_RDC[type](nvrtc)})
    assert "whole" in reply.explanation
    assert "-rdc" in reply.hint


def test_ltoir_turns_lto_on(daemon, nvrtc):
    reply = daemon.build(nvrtc.ltoir(CALLER), nvrtc.ltoir(CALLEE))
    assert elf.machine_code(reply.image).keys() == {"kernel"}
