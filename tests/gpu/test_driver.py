"""The daemon's own use of the driver: its linker, verify, devices and contexts."""

from contextlib import ExitStack

import pytest

from harness import elf
from harness.processes import open_files
from harness.sources import CALLEE, CALLER, HUNGRY, RESOURCEFUL, SIMPLE, kernel, new_kernel, source

pytestmark = pytest.mark.gpu


@pytest.fixture
def link(build, nvrtc, gpu):
    """Has the driver's linker assemble a source's PTX."""

    def with_driver(text, *options, **jit):
        ptx = nvrtc.ptx(text, *options, arch=gpu.arch.replace("sm", "compute"))
        return build(ptx, linker="driver", verify=True, jit=jit)

    return with_driver


def seen_by_driver(reply):
    return reply.kernels["kernel"]["driver"]


def test_max_registers_lowers_the_drivers_count_on_a_miss_and_on_a_hit(build, gpu):
    jit = {"max_registers": 32, "verbose": True}
    miss, hit = build(HUNGRY, jit=jit), build(HUNGRY, jit=jit)
    assert gpu.registers(miss.image) <= 32 < gpu.registers(build(HUNGRY).image)
    assert gpu.launch(hit.image, range(80)) == list(reversed(range(80)))
    assert (miss["cache"], hit["cache"]) == ("miss", "memory")
    assert "registers" in miss["log"]
    assert miss["wall_ms"] > 0
    assert (hit["log"], hit["wall_ms"]) == (miss["log"], miss["wall_ms"])


def test_a_cubin_verified_on_another_architecture_names_both(daemon, gpu, nvrtc):
    other = "sm_90" if gpu.arch.startswith("sm_8") else "sm_80"
    cubin = nvrtc.cubin(SIMPLE, arch=other)
    for arch in other, None:
        reply = daemon.fail("link_failed", cubin, arch=arch, device=gpu.uuid, verify=True)
        assert other in reply.explanation
        assert gpu.arch in reply.explanation


@pytest.mark.parametrize(
    "inputs, linker",
    [
        pytest.param([RESOURCEFUL], None, id="lone source"),
        pytest.param([SIMPLE], None, id="no shared memory"),
        pytest.param([RESOURCEFUL, CALLEE], "nvjitlink", id="nvjitlink"),
        pytest.param([RESOURCEFUL, CALLEE], "driver", id="driver"),
        pytest.param([CALLER, CALLEE], None, id="a call"),
    ],
)
def test_a_kernels_figures_are_the_drivers(build, inputs, linker):
    ours = build(*inputs, linker=linker, verify=True).kernels["kernel"]
    figures = "registers", "shared_bytes", "local_bytes", "constant_bytes"
    assert {f: ours[f] for f in figures} == {f: ours["driver"][f] for f in figures}
    assert ours["driver"]["max_threads_per_block"] == 1024


@pytest.mark.parametrize(
    "jit, most",
    [
        ({"max_registers": 32}, 32),
        ({"threads_per_block": 1024}, 64),
        ({"max_threads_per_block": 1024}, 64),
        ({"max_threads_per_block": 256, "min_cta_per_sm": 8}, 32),
    ],
    ids=str,
)
def test_the_drivers_linker_bounds_registers(link, jit, most):
    bounded, free = seen_by_driver(link(HUNGRY, **jit)), seen_by_driver(link(HUNGRY))
    assert bounded["registers"] <= most < free["registers"]


def test_the_drivers_linker_overrides_launch_bounds(link):
    bounded = SIMPLE.replace("void kernel", "void __launch_bounds__(64) kernel")
    reply = link(bounded, max_threads_per_block=256, override_directive_values=True)
    assert seen_by_driver(reply)["max_threads_per_block"] == 256


@pytest.mark.parametrize(
    "option, one, other",
    [
        ("optimization_level", 0, 3),
        ("cache_mode", "ca", "cg"),
        ("position_independent_code", False, True),
    ],
)
def test_the_drivers_linker_changes_the_machine_code(link, gpu, option, one, other):
    text = kernel("*x = chosen(*x);", before=CALLEE + "__device__ float (*chosen)(float) = twice;")
    first, second = (link(text, **{option: value}).image for value in (one, other))
    assert elf.machine_code(first) != elf.machine_code(second)
    assert gpu.launch(first, [21]) == gpu.launch(second, [21]) == [42]


@pytest.mark.parametrize(
    "option, section", [("debug", ".debug_info"), ("line_info", ".debug_line")]
)
def test_the_drivers_linker_keeps_debugging_sections(build, option, section):
    assert section in elf.sections(build(CALLER, CALLEE, linker="driver", jit={option: True}).image)


def test_the_drivers_linker_reports_when_verbose(link):
    assert "registers" in link(SIMPLE, verbose=True)["log"]


def test_the_drivers_linker_takes_split_compile(link, gpu):
    assert gpu.launch(link(SIMPLE, split_compile=2).image, [21]) == [42]


@pytest.mark.parametrize("jit", [{"lto": True}, {"kernels_used": ["kernel"]}], ids=str)
def test_the_drivers_linker_refuses_by_name_what_it_lacks(daemon, gpu, jit):
    reply = daemon.fail("bad_request", CALLER, CALLEE, arch=gpu.arch, linker="driver", jit=jit)
    assert next(iter(jit)) in reply.explanation.lower()


@pytest.mark.parametrize(
    "others",
    [[source(CALLEE, name="one.cu"), source(CALLEE, name="two.cu")], ["__device__ int unrelated;"]],
    ids=["defined twice", "undefined"],
)
def test_the_drivers_linker_names_a_faulty_symbol(daemon, gpu, others):
    reply = daemon.fail("link_failed", CALLER, *others, arch=gpu.arch, linker="driver")
    assert "twice" in reply.explanation


def test_devices_agrees_with_the_driver(daemon, gpu):
    device = next(each for each in daemon.call("devices")["devices"] if each["uuid"] == gpu.uuid)
    assert (device["arch"], device["max_threads_per_block"]) == (gpu.arch, 1024)
    assert device["name"]
    assert device["memory_bytes"] > 1 << 30
    assert device["multiprocessors"] > 0


def processes_on_a_gpu(daemon):
    family = daemon.pid, *daemon.worker_pids()
    return [pid for pid in family if any(f.startswith("/dev/nvidia") for f in open_files(pid))]


def test_however_many_clients_there_is_one_context_for_the_gpu(start_daemon, gpu):
    daemon = start_daemon(gpus=True)
    daemon.build(SIMPLE, arch="native")
    assert daemon.stats()["gpu_contexts"] == 0

    with ExitStack() as stack:
        clients = [stack.enter_context(daemon.connect()) for _ in range(32)]
        for client in clients:
            client.send_build(
                new_kernel(), CALLEE, arch=None, device=gpu.uuid, linker="driver", verify=True
            )
        seen = set()
        for client in clients:
            client.reply().expect("ok")
            seen.update(processes_on_a_gpu(daemon))
    assert len(seen) == 1
    assert daemon.pid not in seen
    assert daemon.stats()["gpu_contexts"] == 1
