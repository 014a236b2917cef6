"""Links on which the vendor's linker says too little, or reports success and drops code."""

import re

import pytest

from harness import elf, toolkits
from harness.nvrtc import Nvrtc
from harness.paths import toolkit_library
from harness.sources import CALLEE, CALLER, PARENT_AND_CHILD, SIMPLE, kernel
from harness.toolkits import archive, compressed_fatbin, linkable_nvcc, needs_device_runtime


def test_ptx_newer_than_the_linker_names_both_versions(daemon, nvrtc):
    ptx = nvrtc.ptx(SIMPLE)
    newest = re.search(r"\.version (\S+)", ptx)[1]
    reply = daemon.fail("link_failed", ptx.replace(f".version {newest}", ".version 42.7"))
    assert "42.7" in reply.explanation
    assert newest in reply.explanation


@pytest.mark.parametrize("kind", ["ltoir", "relocatable"])
def test_code_from_a_newer_toolkit_names_both_versions(daemon_with_two_toolkits, kind):
    newer = getattr(Nvrtc(toolkits.release("13.0")), kind)(CALLEE)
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


@needs_device_runtime
@pytest.mark.parametrize("jit", [{}, {"lto": True}], ids=["plain", "lto"])
def test_a_kernel_that_launches_a_kernel_needs_no_flag_and_no_path(daemon, jit):
    reply = daemon.build(PARENT_AND_CHILD, jit=jit)
    assert "kernel" in reply.kernels
    assert has_device_runtime(reply)


@needs_device_runtime
def test_ptx_that_launches_a_kernel_needs_no_path(daemon, nvrtc):
    assert has_device_runtime(daemon.build(nvrtc.ptx(PARENT_AND_CHILD, "-rdc=true")))


@needs_device_runtime
def test_the_user_may_pass_the_device_runtime_too(daemon):
    runtime = toolkit_library("libcudadevrt.a").read_bytes()
    assert has_device_runtime(daemon.build(PARENT_AND_CHILD, runtime))


@pytest.mark.parametrize("road", ["source", "lto", "ptx"])
def test_a_launch_without_the_device_runtime_says_what_is_missing(
    start_daemon, nvrtc, tmp_path, road
):
    daemon = start_daemon(toolkits=[toolkits.without("libcudadevrt", tmp_path)])
    input = nvrtc.ptx(PARENT_AND_CHILD, "-rdc=true") if road == "ptx" else PARENT_AND_CHILD
    reply = daemon.fail("link_failed", input, jit={"lto": road == "lto"})
    assert "libcudadevrt.a" in reply.hint
    assert "@E@" not in reply.explanation + reply["log"]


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


RELOCATABLE = {
    "ptx": lambda nvrtc, text, name: nvrtc.ptx(text, "-rdc=true", name=name),
    "cubin": lambda nvrtc, text, name: nvrtc.relocatable(text, name=name),
    "ltoir": lambda nvrtc, text, name: nvrtc.ltoir(text, name=name),
    "fatbin": lambda nvrtc, text, name: compressed_fatbin(nvrtc.relocatable(text, name=name)),
    "object": lambda nvrtc, text, name: linkable_nvcc(nvrtc, text, "-dc"),
}


@pytest.mark.parametrize(
    "first, second",
    [("ptx", "ptx"), ("cubin", "cubin"), *(("ltoir", second) for second in RELOCATABLE)],
)
@pytest.mark.parametrize("lto", [{}, {"lto": True}], ids=["plain", "lto"])
@pytest.mark.parametrize("symbol", ["twice", "counter"])
def test_a_symbol_defined_twice_is_named(daemon, nvrtc, symbol, lto, first, second):
    text = {"twice": CALLEE, "counter": "__device__ int counter = 1;"}[symbol]
    user = {"twice": CALLER, "counter": kernel("*x = counter;", "extern __device__ int counter;")}
    one = RELOCATABLE[first](nvrtc, text, "one.cu")
    other = RELOCATABLE[second](nvrtc, text + "__device__ int other;", "other.cu")
    reply = daemon.fail("link_failed", user[symbol], one, other, jit=lto)
    assert symbol in reply.explanation
    assert "one input only" in reply.hint


def test_the_last_of_many_symbols_is_found_to_be_defined_twice(daemon, nvrtc):
    many = "".join(f"__device__ int variable_{n} = 1;" for n in range(2000))
    fatbin = compressed_fatbin(nvrtc.relocatable(many))
    reply = daemon.fail(
        "link_failed", nvrtc.ltoir(SIMPLE + "__device__ int variable_1999;"), fatbin
    )
    assert "variable_1999" in reply.explanation


@pytest.mark.parametrize("type", RELOCATABLE)
def test_ltoir_may_share_a_template_with_other_code(daemon, nvrtc, type):
    template = "template <class T> __device__ __noinline__ T doubled(T x) { return x + x; }\n"
    callee = template + 'extern "C" __device__ float twice(float x) { return doubled(x); }'
    caller = template + CALLER.replace("twice(*x)", "twice(doubled(*x))")
    reply = daemon.build(nvrtc.ltoir(caller), RELOCATABLE[type](nvrtc, callee, "callee.cu"))
    assert reply.kernels.keys() == {"kernel"}
    assert reply["log"] == ""


def test_a_compressed_fatbin_of_templates_alone_is_linked(daemon, nvrtc):
    declared = "template <class T> __device__ T doubled(T x)"
    defined = declared + "{ return x + x; } template __device__ float doubled(float);"
    fatbin = compressed_fatbin(nvrtc.relocatable(defined))
    reply = daemon.build(kernel("*x = doubled(*x);", before=declared + ";"), fatbin)
    assert elf.machine_code(reply.image).keys() == {"kernel", "_Z7doubledIfET_S0_"}


WITHOUT_RDC = {
    "cubin": lambda nvrtc: nvrtc.cubin(SIMPLE),
    "fatbin": lambda nvrtc: linkable_nvcc(nvrtc, SIMPLE, "-fatbin"),
    "compressed fatbin": lambda nvrtc: compressed_fatbin(nvrtc.cubin(SIMPLE)),
    "object": lambda nvrtc: linkable_nvcc(nvrtc, SIMPLE, "-c"),
    "library": lambda nvrtc: archive(linkable_nvcc(nvrtc, SIMPLE, "-c")),
}


@pytest.mark.parametrize("type", WITHOUT_RDC)
def test_code_built_without_rdc_is_refused_and_not_dropped(daemon, nvrtc, type):
    reply = daemon.fail("bad_request", CALLEE, {"name": "whole", "data": WITHOUT_RDC[type](nvrtc)})
    assert "whole" in reply.explanation
    assert "-rdc" in reply.hint


def test_ltoir_turns_lto_on(daemon, nvrtc):
    reply = daemon.build(nvrtc.ltoir(CALLER), nvrtc.ltoir(CALLEE))
    assert elf.machine_code(reply.image).keys() == {"kernel"}
