"""What particular releases and wheels lack is worked around, or refused by name."""

import re

import pytest

from harness import elf, toolkits
from harness.cli import Cli
from harness.daemon import Daemon
from harness.nvrtc import Nvrtc
from harness.paths import toolkit_libraries
from harness.sources import CALLEE, CALLER, HUNGRY, SIMPLE
from harness.toolkits import NEWEST, compressed_fatbin, release

TWO_KERNELS = SIMPLE + "__global__ void spare() {} __device__ int kept_variable = 1;"


@pytest.fixture(scope="module")
def daemon():
    with Daemon(toolkits=map(release, ["12.0", "12.1", "12.8", "12.9", NEWEST])) as shared:
        yield shared


@pytest.mark.parametrize("toolkit", ["12.0", "12.9"])
@pytest.mark.parametrize("pack", [bytes, compressed_fatbin], ids=["cubin", "fatbin"])
def test_a_function_in_ltoir_and_in_machine_code_is_refused(daemon, toolkit, pack):
    nvrtc = Nvrtc(release(toolkit))
    inputs = CALLER, nvrtc.ltoir(CALLEE), pack(nvrtc.relocatable(CALLEE))
    assert "twice" in daemon.fail("link_failed", *inputs, toolkit=toolkit).explanation
    assert "kernel" in daemon.build(nvrtc.ltoir(CALLER), inputs[2], toolkit=toolkit).kernels


@pytest.mark.parametrize("toolkit", ["12.0", "12.9"])
def test_a_compressed_fatbin_built_without_rdc_is_refused(daemon, toolkit):
    whole = {"name": "whole", "data": compressed_fatbin(Nvrtc(release(toolkit)).cubin(SIMPLE))}
    reply = daemon.fail("bad_request", CALLEE, whole, toolkit=toolkit)
    assert "whole" in reply.explanation
    assert "-rdc" in reply.hint


def test_a_compressed_fatbin_from_a_newer_toolkit_is_named_as_that(daemon):
    newer = {
        "name": "recent",
        "data": compressed_fatbin(Nvrtc(release(NEWEST)).relocatable(CALLEE)),
    }
    reply = daemon.fail("link_failed", CALLER, newer, toolkit="12.1")
    assert "recent" in reply.explanation
    assert "newer toolkit" in reply.hint


def test_cuda_12_makes_a_relocatable_cubin_of_one_source_only(daemon):
    alone = daemon.build(CALLER, emit="relocatable", toolkit="12.9")
    assert elf.kind(alone.image) == elf.RELOCATABLE
    reply = daemon.fail("bad_request", CALLER, CALLEE, emit="relocatable", toolkit="12.9")
    assert "emit relocatable" in reply["error"]["message"]
    assert "nvJitLink 12.9" in reply["error"]["message"]
    assert "each source alone" in reply.hint


@pytest.mark.parametrize(
    "option, value", [("kernels_used", ["kernel"]), ("variables_used", ["v"]), ("split_compile", 2)]
)
def test_an_option_that_crashes_lto_in_12_0_is_refused_by_name(daemon, option, value):
    reply = daemon.fail("bad_request", SIMPLE, jit={"lto": True, option: value}, toolkit="12.0")
    assert option in reply.explanation
    assert "nvJitLink 12.0" in reply.explanation


def test_an_archive_is_linked_by_12_0(daemon):
    nvrtc = Nvrtc(release("12.0"))
    library = toolkits.archive(toolkits.linkable_nvcc(nvrtc, CALLEE, "-dc"))
    assert "twice" in elf.machine_code(daemon.build(CALLER, library, toolkit="12.0").image)


def test_12_0_links_a_compressed_cubin_as_it_does_a_plain_one(daemon):
    # It reads such a cubin after freeing it. One this large has gone back to the system by then.
    cubin = Nvrtc(release("12.0")).relocatable(HUNGRY + "__device__ long table[1 << 19] = {1};")
    plain = daemon.build(CALLEE, cubin, toolkit="12.0")
    assert daemon.build(CALLEE, compressed_fatbin(cubin), toolkit="12.0").image == plain.image


def test_kernels_used_works_under_lto_in_12_1(daemon):
    reply = daemon.build(TWO_KERNELS, jit={"lto": True, "kernels_used": ["kernel"]}, toolkit="12.1")
    assert reply.kernels.keys() == {"kernel"}
    assert b"kept_variable" in reply.image


def test_lto_in_the_newest_release_leaves_the_log_empty(daemon):
    assert daemon.build(CALLER, CALLEE, jit={"lto": True}, toolkit=NEWEST)["log"] == ""


@pytest.mark.parametrize("toolkit", ["12.8", "12.9", NEWEST])
def test_a_cubin_for_sm_100a_does_not_pass_for_another_chips(daemon, toolkit):
    cubin = daemon.build(SIMPLE, arch="sm_100a", toolkit=toolkit).image
    assert daemon.call("inspect", data=cubin)["images"][0]["arch"] == "sm_100a"
    assert "sm_100a" in daemon.fail("link_failed", cubin, arch="sm_103", toolkit=NEWEST).explanation


def test_a_family_is_an_architecture_from_12_9(daemon):
    assert "kernel" in daemon.build(SIMPLE, arch="sm_100f", toolkit="12.9").kernels
    reply = daemon.fail("bad_request", SIMPLE, arch="sm_100f", toolkit="12.8")
    assert "sm_100f" in reply.explanation
    assert "12.9" in reply.hint


def doctors_notes(daemon, folder):
    """What doctor, which must find no fault, says is missing, by subject."""
    with Cli(folder, socket=daemon.socket) as cli:
        return dict(re.findall(r"^note +(\S+) +missing, (.*)", cli.run("doctor").stdout, re.M))


def test_doctor_says_what_nvrtcs_wheel_alone_lacks(start_daemon, tmp_path):
    (tmp_path / "wheel/lib").mkdir(parents=True)
    for library in toolkit_libraries("libnvrtc*", release(NEWEST)):
        (tmp_path / "wheel/lib" / library.name).symlink_to(library)
    (tmp_path / "wheel/include").mkdir()
    (tmp_path / "wheel/include/nvrtc.h").symlink_to(next(release(NEWEST).rglob("nvrtc.h")))
    notes = doctors_notes(start_daemon(toolkits=[tmp_path / "wheel"]), tmp_path)
    assert notes.keys() == {"headers", "nvJitLink", "cudadevrt", "nvFatbin"}
    assert "cuda_fp16.h" in notes["headers"]


def test_doctor_says_what_needs_the_device_runtime(start_daemon, tmp_path):
    notes = doctors_notes(start_daemon(toolkits=[release("12.8")]), tmp_path)
    assert notes.keys() == {"cudadevrt"}
    assert "launches a kernel" in notes["cudadevrt"]


def test_doctor_notes_each_feature_that_is_turned_off(start_daemon, tmp_path):
    daemon = start_daemon(toolkits=[release("12.1")])
    [toolkit] = daemon.call("ping")["toolkits"]
    with Cli(tmp_path, socket=daemon.socket) as cli:
        notes = re.findall(
            r"^note +toolkit +(.*) is turned off: (.*)", cli.run("doctor").stdout, re.M
        )
    assert notes
    assert dict(notes) == toolkit["off"]
