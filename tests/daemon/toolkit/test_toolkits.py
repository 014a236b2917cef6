"""Several toolkits in one daemon, in the layouts that users have."""

import pytest

from harness import processes, toolkits, users
from harness.paths import TOOLKIT

KERNEL = "#include <cuda_fp16.h>\n__global__ void k(__half *p) { *p += *p; }"


def test_sm_70_builds_with_cuda_12_and_is_refused_clearly_by_13(daemon_with_two_toolkits):
    daemon = daemon_with_two_toolkits
    assert daemon.build(KERNEL, arch="sm_70", toolkit="12")["compiler"].startswith("NVRTC 12.")
    refusal = daemon.fail("bad_request", KERNEL, arch="sm_70", toolkit="13.0").explanation
    assert "sm_70" in refusal and "sm_75" in refusal and "13.0" in refusal


def test_each_toolkit_has_its_own_results_and_answers_to_its_build_id(daemon_with_two_toolkits):
    daemon = daemon_with_two_toolkits
    images = set()
    for toolkit in daemon.call("ping", wait=True)["toolkits"]:
        reply = daemon.build(KERNEL, toolkit=toolkit["build_id"])
        assert reply["compiler"] == f"NVRTC {toolkit['version']}"
        images.add(reply.image)
    assert len(images) == 2


def test_a_toolkit_that_is_not_there_is_answered_with_those_that_are(daemon_with_two_toolkits):
    refusal = daemon_with_two_toolkits.fail("unavailable", KERNEL, toolkit="1").explanation
    assert "12.9" in refusal and "13.0" in refusal


@pytest.mark.parametrize("layout", ["conda", "venv"])
def test_an_environment_serves_as_a_toolkit(start_daemon, tmp_path, layout):
    root = tmp_path / "an [env]"
    if layout == "conda":
        toolkits.without("nothing", root / "targets/x86_64-linux")
    else:
        (root / "lib/python3.12").mkdir(parents=True)
        (root / "lib/python3.12/site-packages").symlink_to(toolkits.cuda12())
    reply = start_daemon(toolkits=[root]).build(KERNEL, "__device__ int other;")
    assert reply["linker"].startswith("nvJitLink") and reply.kernels


def test_without_the_flag_the_daemon_finds_the_usual_toolkit(start_daemon):
    daemon = start_daemon(toolkits=[], environment={"CUDA_HOME": toolkits.cuda12()})
    assert daemon.build(KERNEL)["compiler"].startswith("NVRTC 12.")


@pytest.fixture
def slow_to_fail(tmp_path):
    return toolkits.slow_to_fail(tmp_path)


@pytest.mark.same_on_every_release
def test_a_toolkit_that_is_slow_to_fail_does_not_hide_a_good_one(start_daemon, slow_to_fail):
    daemon = start_daemon(toolkits=[slow_to_fail, TOOLKIT])
    assert daemon.build(KERNEL).kernels
    assert [each["state"] for each in daemon.call("ping")["toolkits"]] == ["broken", "ready"]


@pytest.mark.same_on_every_release
def test_a_broken_toolkit_fails_builds_until_it_is_mended(start_daemon, slow_to_fail):
    daemon = start_daemon(toolkits=[slow_to_fail])
    assert "cannot load NVRTC" in daemon.fail("unavailable", KERNEL).explanation
    (slow_to_fail / "lib").rename(slow_to_fail / "old")
    (slow_to_fail / "lib").symlink_to(toolkits.nvrtc_of(TOOLKIT).parent)
    processes.wait_until(lambda: daemon.attempt("__global__ void k() {}")["ok"], "it serves")


@pytest.mark.same_on_every_release
def test_a_toolkit_that_is_closed_or_missing_is_only_a_broken_one(public, tmp_path):
    closed = toolkits.without("nothing", tmp_path / "closed")  # pytest's folders are root's alone
    flags = "--toolkit", closed, "--toolkit", "/no/such/toolkit"
    with users.daemon_of_the_service_user(public, *flags) as daemon:
        assert daemon.build(KERNEL).kernels
        problems = [each.get("problem") for each in daemon.call("ping")["toolkits"]]
    assert problems == [
        f"cannot read {closed}: Permission denied",
        "/no/such/toolkit has no NVRTC of CUDA 12 or later",
        None,
    ]


def test_a_toolkit_that_is_named_through_a_link_keeps_its_results(start_daemon, tmp_path):
    (tmp_path / "link").symlink_to(TOOLKIT)
    tiers = []
    for name in TOOLKIT, tmp_path / "link":
        daemon = start_daemon("--cache-dir", tmp_path / "cache", toolkits=[name])
        tiers.append(daemon.build(KERNEL)["cache"])
        daemon.stop()
    assert tiers == ["miss", "disk"]
