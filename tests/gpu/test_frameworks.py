"""Unchanged frameworks under `cupj-client run`. $CUPJ_NVRTC may name another NVRTC's file."""

import os
import re
import shutil
import sys

import pytest

from harness import preload, processes
from harness.cli import Cli
from harness.paths import REPOSITORY

pytestmark = pytest.mark.gpu

WORKLOADS = REPOSITORY / "tests/workloads"

RAW_MODULE = """
import cupy as cp
source = "template <class T> __global__ void twice(T *x) { x[threadIdx.x] *= 2; }"
module = cp.RawModule(code=source, name_expressions=["twice<int>", "twice<double>"])
for name, dtype in ("twice<int>", "int32"), ("twice<double>", "float64"):
    x = cp.asarray([1, 2, 3], dtype=dtype)
    module.get_function(name)((1,), (3,), (x,))
    assert x.get().tolist() == [2, 4, 6]
"""

NESTED_LAUNCH = """
import cupy as cp
source = '''
__global__ void child(int *x, int row) { x[4 * row + threadIdx.x] = 10 * row + threadIdx.x; }
extern "C" __global__ void parent(int *x) { child<<<1, 4>>>(x, threadIdx.x); }
'''
x = cp.asarray([-1] * 8, dtype="int32")
cp.RawKernel(source, "parent", options=("-dc",))((1,), (2,), (x,))
assert x.get().tolist() == [0, 1, 2, 3, 10, 11, 12, 13]
"""

LIBRARIES = """
import cupy as cp, numpy as np
a = np.random.default_rng(1).random((96, 96), dtype="float32")
for dtype, tolerance in ("float32", 1e-4), ("float16", 1e-2):
    on_gpu = cp.asarray(a).astype(dtype)
    assert np.allclose((on_gpu @ on_gpu).get(), a @ a, rtol=tolerance)
assert np.allclose(cp.fft.fft2(cp.asarray(a)).get(), np.fft.fft2(a), atol=1e-2)
"""

CUDA_CORE = """
import cupy as cp
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch
device = Device()
device.set_current()
source = "template <int N> __global__ void fill(int *x) { x[threadIdx.x] = N; }"
program = Program(source, "c++", ProgramOptions(arch=f"sm_{device.arch}"))
kernel = program.compile("cubin", name_expressions=["fill<7>"]).get_kernel("fill<7>")
x = cp.asarray([0, 0], dtype="int32")
launch(device.default_stream, LaunchConfig(grid=1, block=2), kernel, x.data.ptr)
device.sync()
assert x.get().tolist() == [7, 7]
"""

JAX = """
import jax, jax.numpy as jnp
assert jax.jit(lambda x: (x * 3 + 1).sum())(jnp.arange(8)) == 92
from jax.experimental.serialize_executable import deserialize_and_load, serialize
saved = serialize(jax.jit(lambda x: (x * 5).sum()).lower(jnp.arange(8)).compile())
assert deserialize_and_load(*saved)(jnp.arange(8)) == 140
"""

TRITON = """
import torch, triton, triton.language as tl
@triton.jit
def twice(x):
    at = x + tl.arange(0, 4)
    tl.store(at, 2 * tl.load(at))
x = torch.tensor([1, 2, 3, 4]).cuda()
twice[(1,)](x)
assert x.tolist() == [2, 4, 6, 8]
"""

TUNER = "@triton.autotune([triton.Config({}, n) for n in (1, 2)], [], restore_value=['x'])"
TUNED = TRITON.replace("@triton.jit", f"{TUNER}\n@triton.jit")

# Its kernels have several configurations to choose from.
INDUCTOR = """
import torch
x = torch.rand(512, 4096, device="cuda", requires_grad=True)
step = lambda x: torch.nn.functional.gelu(x).sum(0).softmax(0) * x
found = []
for each in step, torch.compile(step):
    found += [(y := each(x), *torch.autograd.grad(y, x, x))]
torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)
"""

# Kills the daemon once it has made a few of the job's kernels.
KILLER = """
import json, os, runpy, socket, sys, threading, time
def ask(op):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["CUPJ_SOCKET"])
        connection.sendall(json.dumps({"op": op}).encode() + b"\\n")
        return json.loads(connection.makefile().readline())
def kill():
    while not ((stats := ask("stats"))["compiles"] > 5 and stats["jobs"]):
        time.sleep(0.01)
    os.kill(ask("ping")["pid"], 9)
threading.Thread(target=kill, daemon=True).start()
runpy.run_path(sys.argv[1])
"""


@pytest.fixture
def cli(tmp_path):
    """It starts a private daemon, and the frameworks' own caches are empty."""
    with Cli(tmp_path) as runner:
        del runner.variables["CUDA_VISIBLE_DEVICES"]
        runner.variables.update(
            CUPJ_DEBUG=1,
            CUPY_CACHE_DIR=tmp_path / "cupy",
            USE_PYTORCH_KERNEL_CACHE=0,
            XLA_PYTHON_CLIENT_PREALLOCATE="false",
        )
        yield runner


def nvrtcs_routes(done):
    said = re.sub(r"^cupj\[\d+\]: driver .*", "", done.stderr, flags=re.MULTILINE)
    return {route.split(" (")[0] for route in preload.routes(said)}


def checksum(done):
    return re.search(r"checksum (\S+)", done.stdout)[1]


@pytest.mark.parametrize("script", ["RAW_MODULE", "NESTED_LAUNCH", "LIBRARIES", "CUDA_CORE"])
def test_a_framework_works_with_every_compile_served(cli, script):
    pytest.importorskip("cuda.core" if script == "CUDA_CORE" else "cupy")
    command = sys.executable, "-c", globals()[script]
    done = cli.run("run", "--require", "--", *command, status=None)
    if done.returncode and (named := os.environ.get("CUPJ_NVRTC")):
        environment = processes.clean_environment(**cli.variables, LD_PRELOAD=named)
        if "CUDA_ERROR_NO_BINARY_FOR_GPU" in processes.run(*command, env=environment).stderr:
            pytest.skip("also without cupj, the driver is too old to link this NVRTC's code")
    assert done.returncode == 0, done.stderr
    assert nvrtcs_routes(done) == {"by the daemon"}


@pytest.mark.parametrize("framework", ["jax", "triton"])
def test_a_second_process_is_served_every_ptxas(cli, tmp_path, framework):
    pytest.importorskip(framework)
    script = tmp_path / "script.py"  # Triton reads a kernel's source from its file.
    script.write_text(globals()[framework.upper()])
    counts = []
    for process in "first", "second":
        cli.variables["TRITON_CACHE_DIR"] = tmp_path / process
        summary = cli.run(
            "run", "--summary", "--skip", framework, "--", sys.executable, script
        ).stderr
        counts += [
            tuple(map(int, re.search(r"ptxas: (\d+) served.*; (\d+) run", summary).groups()))
        ]
    [(served, ran), second] = counts
    assert ran > 0
    assert second == (served + ran, 0)


@pytest.mark.parametrize(
    "script, framework", [("JAX", "jax"), ("TUNED", "triton"), ("INDUCTOR", "torch")]
)
def test_a_new_container_compiles_and_tunes_nothing(cli, tmp_path, script, framework):
    pytest.importorskip(framework)
    cli.write("script.py", globals()[script])
    cli.variables["TRITON_CACHE_AUTOTUNING"] = 1
    said = []
    for own in tmp_path / "first", tmp_path / "second":
        cli.variables.update(TRITON_CACHE_DIR=own / "triton", TORCHINDUCTOR_CACHE_DIR=own)
        said.append(cli.run("run", "--", sys.executable, "script.py").stderr)
        assert not (tmp_path / "first").exists() or own.name == "first"
        shutil.rmtree(own, ignore_errors=True)
    assert "(miss)" in said[0] and "not kept" not in said[0]
    assert "by the daemon" in said[1] and "in this process" not in said[1]
    tuning = {"triton": ".autotune.json: by the daemon", "torch": ".best_config: by the daemon"}
    assert tuning.get(framework, "") in said[1]


def test_killing_the_daemon_in_a_job_changes_no_result(cli):
    pytest.importorskip("torch")
    workload = WORKLOADS / "torch_special.py"
    environment = processes.clean_environment(USE_PYTORCH_KERNEL_CACHE=0)
    plain = processes.run(sys.executable, workload, env=environment)
    done = cli.run("run", "--", sys.executable, "-c", KILLER, workload)
    assert nvrtcs_routes(done) == {"by the daemon", "in this process"}
    assert checksum(done) == checksum(plain)
