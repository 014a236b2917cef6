"""Every kind of input and output, and what a reply says about an image."""

import struct

import pytest

from harness import elf, toolkits
from harness.sources import (
    CALLEE,
    CALLER,
    RESOURCEFUL,
    SIMPLE,
    kernel,
    source,
    stored_number,
    storing,
)
from harness.toolkits import archive, linkable_nvcc

FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)

CALLEE_AS = {
    "cuda": lambda nvrtc: CALLEE,
    "ptx": lambda nvrtc: nvrtc.ptx(CALLEE, "-rdc=true"),
    "cubin": lambda nvrtc: nvrtc.relocatable(CALLEE),
    "ltoir": lambda nvrtc: nvrtc.ltoir(CALLEE),
    "fatbin": lambda nvrtc: linkable_nvcc(nvrtc, CALLEE, "-fatbin", "-rdc=true"),
    "object": lambda nvrtc: linkable_nvcc(nvrtc, CALLEE, "-dc"),
    "library": lambda nvrtc: archive(linkable_nvcc(nvrtc, CALLEE, "-dc")),
}


@pytest.mark.parametrize("type", CALLEE_AS)
def test_each_input_type_links_whether_named_or_told_from_its_content(daemon, nvrtc, type):
    callee = CALLEE_AS[type](nvrtc)
    named = daemon.build(CALLER, {"type": type, "data": callee})
    assert elf.kind(named.image) == elf.EXECUTABLE
    assert named.kernels.keys() == {"kernel"}
    assert daemon.build(CALLER, callee).image == named.image


def test_inputs_of_several_types_link_into_one_image(daemon, nvrtc):
    def lone_kernel(name):
        return f'extern "C" __global__ void {name}() {{}}'

    ptx = nvrtc.ptx(lone_kernel("from_ptx"), "-rdc=true")
    cubin = nvrtc.relocatable(lone_kernel("from_cubin"))
    reply = daemon.build(CALLER, ptx, cubin, linkable_nvcc(nvrtc, CALLEE, "-dc"))
    assert reply.kernels.keys() == {"kernel", "from_ptx", "from_cubin"}
    assert "nvJitLink" in reply["linker"]


def test_lone_ptx_is_assembled(daemon, nvrtc):
    reply = daemon.build(nvrtc.ptx(SIMPLE, arch="compute_80"))
    assert elf.kind(reply.image) == elf.EXECUTABLE
    assert reply.kernels["kernel"]["registers"] > 0


def test_a_lone_finished_cubin_passes_through_unchanged(daemon, nvrtc):
    cubin = nvrtc.cubin(SIMPLE)
    assert daemon.build(cubin).image == cubin


@pytest.mark.parametrize("type", ["cubin", "ltoir", "fatbin", "object", "library"])
def test_an_input_that_is_not_of_its_type_is_refused_by_name(daemon, type):
    reply = daemon.fail("bad_request", CALLER, {"type": type, "name": "odd.bin", "data": "text"})
    assert "odd.bin" in reply.explanation


def test_a_cubin_cut_short_is_refused_by_name(daemon, nvrtc):
    cut = {"name": "cut.cubin", "data": nvrtc.relocatable(CALLEE)[:300]}
    assert "cut.cubin" in daemon.fail("bad_request", CALLER, cut).explanation


@pytest.mark.parametrize("emit", ["ptx", "ltoir", "relocatable"])
def test_an_unfinished_image_can_be_linked_later(daemon, emit):
    callee = daemon.build(source(CALLEE, "-rdc=true"), emit=emit)
    assert callee["images"][0]["type"] == emit
    assert "kernel" in daemon.build(CALLER, callee.image).kernels


@toolkits.since(13, 0, "nvJitLink's -r")
def test_a_relocatable_image_may_leave_symbols_undefined(daemon):
    other = 'extern "C" __global__ void other() {}'
    partial = daemon.build(CALLER, other, emit="relocatable").image
    assert elf.kind(partial) == elf.RELOCATABLE
    assert daemon.build(partial, CALLEE).kernels.keys() == {"kernel", "other"}


def test_a_fatbin_holds_every_architecture(start_daemon, tmp_path):
    daemon = start_daemon(toolkits=[toolkits.with_nvfatbin(tmp_path)])
    reply = daemon.build(SIMPLE, arch=["sm_80", "sm_90"], emit="fatbin")
    assert reply.image.startswith(FATBIN_MAGIC)
    assert reply["images"][0]["arch"] == "sm_80,sm_90"
    inside = daemon.call("inspect", data=reply.image)["images"]
    assert sorted(image["arch"] for image in inside) == ["sm_80", "sm_90"]


def test_a_fatbin_without_nvfatbin_says_what_is_missing(start_daemon, tmp_path):
    daemon = start_daemon(toolkits=[toolkits.without("libnvfatbin", tmp_path)])
    assert "nvfatbin" in daemon.fail("unavailable", SIMPLE, emit="fatbin").explanation.lower()


def test_images_come_in_the_order_of_their_architectures(daemon):
    images = daemon.build(storing("__CUDA_ARCH__"), arch=["sm_90", "sm_75", "sm_80"], emit="ptx")
    built = [(image["arch"], stored_number(image["data"].decode())) for image in images["images"]]
    assert built == [("sm_90", 900), ("sm_75", 750), ("sm_80", 800)]


def test_a_sources_arch_option_serves_when_the_request_names_none(daemon):
    assert daemon.build(source(SIMPLE, "-arch=sm_80"), arch=None)["images"][0]["arch"] == "sm_80"


@pytest.mark.parametrize("others", [[], [CALLEE]], ids=["alone", "linked"])
def test_name_expressions_are_instantiated_and_lowered(daemon, others):
    template = "template <class T> __global__ void f() {}"
    reply = daemon.build(source(template, names=["f<int>", "f<float>"]), *others)
    assert reply["names"] == {"f<int>": "_Z1fIiEvv", "f<float>": "_Z1fIfEvv"}
    assert reply.kernels.keys() == {"_Z1fIiEvv", "_Z1fIfEvv"}


@pytest.mark.parametrize("others", [[], [CALLEE]], ids=["alone", "linked"])
def test_a_kernels_figures_are_what_its_source_declares(daemon, others):
    figures = daemon.build(RESOURCEFUL, *others).kernels["kernel"]
    assert figures["registers"] > 0
    assert figures["shared_bytes"] == 1024
    assert figures["local_bytes"] == 256
    assert figures["constant_bytes"] == 64


def test_an_image_with_no_kernel_comes_with_a_warning(daemon):
    assert "kernel" in daemon.build("template <class T> __global__ void f() {}")["warning"]
    assert "warning" not in daemon.build(SIMPLE)


def test_the_log_holds_the_warnings_of_every_source(daemon):
    first = kernel("int unused_in_first;")
    second = "__global__ void other() { int unused_in_second; }"
    log = daemon.build(first, second)["log"]
    assert "unused_in_first" in log
    assert "unused_in_second" in log


def test_a_request_chooses_its_toolkit(daemon_with_two_toolkits):
    reply = daemon_with_two_toolkits.build(
        storing("__CUDACC_VER_MAJOR__", before="#include <cuda_fp16.h>"), toolkit="12", emit="ptx"
    )
    assert stored_number(reply.ptx) == 12
    assert "12.9" in reply["compiler"]


def test_inspect_lists_a_cubins_architecture_and_kernels(daemon, nvrtc):
    reply = daemon.call("inspect", data=nvrtc.relocatable(SIMPLE, arch="sm_80"))
    [image] = reply["images"]
    assert (reply["type"], image["arch"], image["relocatable"]) == ("cubin", "sm_80", True)
    assert reply.kernels.keys() == {"kernel"}


@pytest.mark.parametrize("arch", ["sm_90", "sm_90a", "sm_100", "sm_100a", "sm_120a"])
def test_a_cubins_architecture_is_read_with_its_suffix(daemon, nvrtc, arch):
    if arch.rstrip("a") not in daemon.call("ping")["toolkits"][0]["archs"]:
        pytest.skip(f"this NVRTC has no {arch}")
    for cubin in nvrtc.cubin(SIMPLE, arch=arch), daemon.build(CALLER, CALLEE, arch=arch).image:
        assert [image["arch"] for image in daemon.call("inspect", data=cubin)["images"]] == [arch]
