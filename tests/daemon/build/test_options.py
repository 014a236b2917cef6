"""Architectures and options as people really write them."""

import pytest

from harness.sources import (
    CALLEE,
    CALLER,
    SIMPLE,
    kernel,
    new_kernel,
    source,
    stored_number,
    storing,
)

WGMMA = kernel('asm volatile("wgmma.fence.sync.aligned;");')


@pytest.mark.parametrize(
    "usual, others", [("sm_90", ["90", "9.0", "sm90", "SM_90"]), ("sm_90a", ["9.0a", "90a"])]
)
def test_every_spelling_of_an_architecture_is_one_build(daemon, usual, others):
    daemon.build(SIMPLE, arch=usual)
    for spelling in others:
        reply = daemon.build(SIMPLE, arch=spelling)
        assert (reply["images"][0]["arch"], reply["cache"]) == (usual, "memory")


def test_an_architectures_suffix_is_kept_through_key_and_link(daemon):
    assert daemon.build(WGMMA, CALLEE, arch="9.0a")["images"][0]["arch"] == "sm_90a"
    assert not daemon.attempt(WGMMA, CALLEE, arch="sm_90")["ok"]


@pytest.mark.parametrize("arch", ["sm_35", "sm_999"])
def test_an_unsupported_architecture_is_named_beside_the_supported(daemon, arch):
    explanation = daemon.fail("bad_request", SIMPLE, arch=arch).explanation
    [toolkit] = daemon.call("ping")["toolkits"]
    for named in arch, *toolkit["archs"]:
        assert named in explanation


@pytest.mark.parametrize("arch", ["native", None])
def test_native_with_no_gpu_is_named_beside_the_supported(daemon, arch):
    explanation = daemon.fail("unavailable", SIMPLE, arch=arch).explanation
    assert "native" in explanation
    assert "sm_90" in explanation


def test_a_virtual_architecture_cannot_give_a_cubin(daemon):
    explanation = daemon.fail("bad_request", SIMPLE, arch="compute_90").explanation
    for named in "compute_90", "sm_90", "ptx":
        assert named in explanation


@pytest.mark.parametrize("options", ["-arch=sm_80", "--gpu-architecture=sm_80", "-arch sm_80"])
def test_an_arch_option_may_not_contradict_arch(daemon, options):
    reply = daemon.fail("bad_request", source(SIMPLE, *options.split()), arch="sm_90")
    assert "sm_80" in reply.explanation
    assert "sm_90" in reply.explanation


def test_wgmma_for_sm_90_hints_at_sm_90a(daemon):
    assert "sm_90a" in daemon.fail("compile_failed", WGMMA).hint


def test_a_wrong_name_expression_is_named(daemon):
    template = "template <class T> __global__ void f() {}"
    reply = daemon.fail("compile_failed", source(template, names=["f<char>", "g<float>"]))
    assert "g<float>" in reply.explanation
    assert "f<char>" not in reply.explanation


@pytest.mark.parametrize(
    "options, way_out",
    [
        ("-O3", "optimi"),
        ("-gencode arch=compute_90,code=sm_90", "arch"),
        ("-Xcompiler -fPIC", "host"),
        ("--expt-relaxed-constexpr", "default-device"),
    ],
)
def test_an_nvcc_option_is_named_with_the_nvrtc_way(daemon, options, way_out):
    reply = daemon.fail("bad_request", source(SIMPLE, *options.split()))
    assert options.split()[0] in reply.explanation
    assert way_out in reply.hint


def test_an_unknown_option_is_named(daemon):
    assert "--frobnicate" in daemon.fail("bad_request", source(SIMPLE, "--frobnicate")).explanation


@pytest.mark.parametrize("options", ["-DN=1 -DN=2", "-DN=2 -DN=1", "-DN=1 -UN", "-UN -DN=1"])
def test_repeated_macros_mean_what_they_do_to_nvrtc(daemon, nvrtc, options):
    text = storing("N", before="#ifndef N\n#define N 0\n#endif")
    reply = daemon.build(source(text, *options.split()), emit="ptx")
    assert stored_number(reply.ptx) == stored_number(nvrtc.ptx(text, *options.split()))


def test_the_order_of_options_is_in_the_key(daemon):
    text = new_kernel()
    daemon.build(source(text, "-DA", "-DB"))
    assert daemon.build(source(text, "-DB", "-DA"))["cache"] == "miss"


def test_the_order_of_inputs_is_in_the_key(daemon):
    caller, callee = source(CALLER, name="first.cu"), source(CALLEE, name="second.cu")
    daemon.build(caller, callee)
    assert daemon.build(callee, caller)["cache"] == "miss"


@pytest.mark.parametrize(
    "options, culprit",
    [
        ("--time={file}", "time"),
        ("-time {file}", "time"),
        ("--fdevice-time-trace={file}", "fdevice-time-trace"),
        ("--create-pch={file}", "create-pch"),
        ("-Xptxas=-o={file}", "-o"),
        ("--ptxas-options=-v,--output-file={file}", "output-file"),
    ],
)
def test_an_option_that_writes_a_file_is_refused_by_name(daemon, tmp_path, options, culprit):
    words = options.format(file=tmp_path / "written").split()
    assert culprit in daemon.fail("bad_request", source(SIMPLE, *words)).explanation
    assert not any(tmp_path.iterdir())


def test_a_plain_pch_option_is_accepted_and_writes_nothing(daemon, tmp_path):
    text = kernel("*x = 1;", before="#include <cuda_fp16.h>")
    reply = daemon.build(source(text, "--pch"), files=True, cwd=str(tmp_path))
    assert reply.image == daemon.build(source(text)).image
    assert not [*tmp_path.iterdir(), *daemon.folder.glob("*.pch")]
