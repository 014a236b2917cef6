"""What the daemon decides about GPUs, with none, and with those of programs/fake_driver.c."""

import json
import shutil
from pathlib import Path

import pytest

from harness import jobs, processes, toolkits
from harness.cli import Cli
from harness.daemon import Daemon
from harness.paths import BUILD, REPOSITORY, SANITIZED, TEST_PROGRAMS, TOOLKIT, toolkit_includes
from harness.processes import wait_until
from harness.sources import CALLEE, CALLER, SIMPLE, new_kernel
from harness.store import Store
from harness.wire import Reply


def install_driver(folder, archs="90", driver=99000, exclusive=False, mig_slice=0):
    """Returns the folder, for $LD_LIBRARY_PATH."""
    folder.mkdir(exist_ok=True)
    files = {"archs": archs, "version": driver, "exclusive": int(exclusive), "slice": mig_slice}
    for name, content in {**files, "fault": 0, "contexts": ""}.items():
        (folder / name).write_text(str(content))
    # A confined worker may read only what lies beside the driver.
    shutil.copy(TEST_PROGRAMS / "fake-driver/libcuda.so.1", folder)
    return folder


class Node(Daemon):
    """A daemon on a node with made-up GPUs."""

    def __init__(self, *flags, **gpus):
        super().__init__(*flags, gpus=True)
        self.environment["LD_LIBRARY_PATH"] = str(install_driver(self.folder, **gpus))

    def devices(self):
        return self.call("devices")["devices"]

    def contexts_made(self):
        """The GPU's number, for each context that was ever made."""
        return sorted(int(line) for line in (self.folder / "contexts").read_text().split())


@pytest.fixture(scope="module")
def mixed_node():
    with Node(archs="80 90 90") as node:
        yield node


def archs_of(reply):
    return [image["arch"] for image in reply["images"]]


def test_only_the_drivers_own_fork_server_loads_the_driver(mixed_node):
    mixed_node.build(CALLER, CALLEE)
    assert "libcuda.so" not in Path(f"/proc/{jobs.fork_server_pid(mixed_node)}/maps").read_text()


def test_with_no_gpu_devices_says_why(daemon):
    reply = daemon.call("devices")
    assert reply["devices"] == []
    assert reply["problem"]


@pytest.mark.parametrize("fields", [{"verify": True}, {"linker": "driver"}], ids=str)
def test_with_no_gpu_what_needs_one_is_unavailable(daemon, fields):
    assert "GPU" in daemon.fail("unavailable", CALLER, CALLEE, **fields).explanation


def test_devices_describes_each_gpu_and_takes_no_context(mixed_node):
    devices = mixed_node.devices()
    assert [device["arch"] for device in devices] == ["sm_80", "sm_90", "sm_90"]
    assert len({device["uuid"] for device in devices}) == 3
    assert {(device["name"], device["context"]) for device in devices} == {("Fake GPU", "none")}
    assert mixed_node.contexts_made() == []


def test_native_is_each_kind_of_gpu_and_takes_no_context(mixed_node):
    assert archs_of(mixed_node.build(SIMPLE, arch=None)) == ["sm_80", "sm_90"]
    assert mixed_node.contexts_made() == []


def test_native_follows_the_uuid_in_device(mixed_node):
    for device in mixed_node.devices():
        reply = mixed_node.build(SIMPLE, arch="native", device=device["uuid"])
        assert archs_of(reply) == [device["arch"]]


def test_an_unknown_device_is_named(mixed_node):
    stranger = "GPU-ffffffff-ffff-ffff-ffff-ffffffffffff"
    reply = mixed_node.attempt(SIMPLE, arch="native", device=stranger)
    assert reply.code in ("bad_request", "unavailable")
    assert stranger in reply.explanation


def test_verifying_for_another_architecture_names_both():
    with Node(archs="90") as node:
        explanation = node.fail("link_failed", SIMPLE, arch="sm_80", verify=True).explanation
    assert "sm_80" in explanation
    assert "sm_90" in explanation


def test_one_context_is_made_at_first_need_and_serves_every_client():
    with Node(archs="80 90") as node:
        for _ in range(3):
            reply = node.build(new_kernel(), arch="sm_90", verify=True)
            assert reply.kernels["kernel"]["driver"]["max_threads_per_block"] == 1024
        assert node.contexts_made() == [1]
        assert [device["context"] for device in node.devices()] == ["none", "held"]
        assert node.stats()["gpu_contexts"] == 1


def test_gpu_hold_makes_every_context_at_start():
    with Node("--gpu", "hold", archs="80 90") as node:
        wait_until(lambda: len(node.contexts_made()) == 2, "both contexts are made")
        node.build(SIMPLE, verify=True)
        assert node.contexts_made() == [0, 1]


def test_gpu_off_makes_no_context_and_still_knows_native():
    with Node("--gpu", "off") as node:
        assert archs_of(node.build(SIMPLE, arch="native")) == ["sm_90"]
        assert "--gpu" in node.fail("unavailable", SIMPLE, verify=True).explanation
        assert node.devices()[0]["context"] == "off"
        assert node.contexts_made() == []


def test_a_gpu_in_exclusive_mode_never_gets_a_context():
    with Node("--gpu", "hold", exclusive=True) as node:
        assert node.devices()[0]["exclusive"]
        assert "exclusive" in node.fail("unavailable", SIMPLE, verify=True).explanation
        assert archs_of(node.build(SIMPLE, arch="native")) == ["sm_90"]
        assert node.contexts_made() == []


def test_a_driver_older_than_the_toolkit_gives_a_warning():
    with Node(driver=11080) as node:
        assert "11.8" in node.build(SIMPLE)["warning"]
        assert "11.8" in node.call("ping")["toolkits"][0]["warning"]


@pytest.mark.parametrize("named, joined", [(None, "/nonexistent"), ("/my/mps", "/my/mps")])
def test_the_daemon_stays_out_of_mps_unless_it_is_told_to_join(named, joined):
    node = Node()
    node.environment.pop("CUDA_MPS_PIPE_DIRECTORY", None)
    node.environment.update({"CUDA_MPS_PIPE_DIRECTORY": named} if named else {})
    with node:
        node.build(SIMPLE, verify=True)
        assert set((node.folder / "mps").read_text().split()) == {joined}


@pytest.fixture(scope="module")
def sliced_node():
    with Node(archs="80 90", mig_slice=1) as node:
        yield node


FIRST_GPU = "GPU-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0"
ITS_SLICES = {number: f"MIG-{0xA + number:x}{FIRST_GPU[5:]}" for number in (1, 2)}


@pytest.mark.parametrize(
    "visible, mig_slice", [("0", 1), (FIRST_GPU, 1), (ITS_SLICES[1], 1), (ITS_SLICES[2], 2)]
)
def test_the_cli_finds_its_mig_slice(sliced_node, tmp_path, visible, mig_slice):
    driver = install_driver(tmp_path / "driver", "80", mig_slice=mig_slice)
    with Cli(tmp_path, socket=sliced_node.socket) as cli:
        cli.variables.update(CUDA_VISIBLE_DEVICES=visible, LD_LIBRARY_PATH=driver)
        assert archs_of(cli.json("build", cli.write("k.cu", SIMPLE))) == ["sm_80"]
        verified = cli.json("build", "k.cu", "--verify", status=None)
    # The daemon sees only the first slice, and puts no work for another on it.
    assert verified["ok"] == (mig_slice == 1)
    assert verified["ok"] or ITS_SLICES[2][4:] in verified.explanation


@pytest.mark.parametrize("toolkit", [toolkits.cuda12, lambda: TOOLKIT], ids=["12", "own"])
def test_the_cuda_helper_names_its_mig_slice(sliced_node, tmp_path, toolkit):
    text = """
        #include "cupj_cuda.h"
        int main(void)
        {
            CUmodule module;
            cupj_result *result;
            cupj_request *request = cupj_request_new();
            cupj_add_source(request, NULL, "__global__ void k() {}");
            cupj_set(request, "verify", "true");
            cupj_cuda_module(cupj_client_new(NULL), request, &module, &result);
            return puts(cupj_result_json(result)) < 0;
        }"""
    driver = install_driver(tmp_path / "driver", "80", mig_slice=1)
    flags = [f"-I{toolkit_includes(toolkit())[0]}", f"-I{REPOSITORY}/client/lib"]
    flags += [driver / "libcuda.so.1", f"-L{BUILD}/lib", "-lcupj", f"-Wl,-rpath,{BUILD}/lib"]
    flags += ["-fsanitize=address,undefined"] * SANITIZED
    processes.output_of("cc", "-o", tmp_path / "a", "-xc", "-", "-xnone", *flags, input=text)
    environment = processes.clean_environment(
        CUPJ_SOCKET=sliced_node.socket, LD_LIBRARY_PATH=driver, ASAN_OPTIONS="detect_leaks=0"
    )
    reply = Reply(json.loads(processes.output_of(tmp_path / "a", env=environment)))
    assert archs_of(reply.expect("ok")) == ["sm_80"]


# Uncorrectable ECC, an illegal address, a failed launch, a lost NVLink, and one that is unknown.
@pytest.mark.parametrize("error", [214, 700, 719, 220, 4321])
def test_a_gpus_fault_is_not_the_inputs_and_ends_with_its_worker(error, tmp_path):
    with Node() as node, Cli(tmp_path, socket=node.socket) as cli:
        (node.folder / "fault").write_text(str(error))
        node.fail("unavailable", SIMPLE, verify=True)
        node.fail("unavailable", CALLER, CALLEE, linker="driver")
        assert "FAULT GPU" in cli.run("doctor", status=3).stdout
        (node.folder / "fault").write_text("0")
        assert node.build(SIMPLE, verify=True).kernels
        assert node.attempt(CALLER, CALLEE, linker="driver")["cache"] == "miss"


def test_the_gpu_worker_is_confined_and_has_nothing_of_the_daemons(tmp_path):
    with Store(tmp_path) as store, Node("--cache-dir", tmp_path / "cache", *store.flags()) as node:
        node.build(SIMPLE, verify=True)
        others = set(processes.children(node.pid)) - {jobs.fork_server_pid(node)}
        [worker] = [pid for server in others for pid in processes.children(server)]
        assert "libcuda.so" in Path(f"/proc/{worker}/maps").read_text()
        assert jobs.seccomp_filters(worker) > jobs.seccomp_filters(node.pid)
        assert not [name for name in processes.open_files(worker) if str(tmp_path) in name]
