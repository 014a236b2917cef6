"""JAX's executables are served, and never stale. These are for the CPU."""

import pytest

from harness.frameworks import PROGRAMS
from harness.store import free_port

STEP = """
import jax, numpy
def helper(x):
    return jax.numpy.tanh(x) * 2
def loss(w, x):
    return helper(x @ w).sum()
x = numpy.linspace(0, 1, 16, dtype="float32").reshape(4, 4)
print(jax.jit(jax.grad(loss), compiler_options={"xla_cpu_enable_fast_math": False})(x, x).tolist())
"""

CALLBACK = """
import jax, numpy, os
call = lambda x: jax.pure_callback(lambda x: x + int(os.environ["MORE"]), x, x)
print(jax.jit(call)(numpy.float32(1)))
"""

SAVE = """
import jax, numpy, pickle
from jax.experimental.serialize_executable import serialize
compiled = jax.jit(lambda x: (2 * x).sum()).lower(numpy.arange(4)).compile()
with open("saved", "wb") as file:
    pickle.dump(serialize(compiled), file)
raw = compiled.runtime_executable()
assert raw.serialize() == raw.client.serialize_executable(raw)
"""

LOAD = """
import numpy, pickle
from jax.experimental.serialize_executable import deserialize_and_load
print(deserialize_and_load(*pickle.load(open("saved", "rb")))(numpy.arange(4)))
"""

RANKS = """
import jax, numpy, os
from jax.sharding import Mesh, NamedSharding, PartitionSpec
rank = int(os.environ["RANK"])
jax.distributed.initialize(os.environ["MEET"], 2, rank, coordinator_bind_address=os.environ["MEET"])
mesh = Mesh(jax.devices(), ["ranks"])
own = jax.jit(lambda x: x + 1)(numpy.full(2, rank))
parts = NamedSharding(mesh, PartitionSpec("ranks"))
whole = jax.make_array_from_single_device_arrays((4,), parts, [own])
print("sum", jax.jit(lambda x: x.sum(), out_shardings=NamedSharding(mesh, PartitionSpec()))(whole))
"""


def test_whatever_changes_the_code_misses(jobs):
    plain, first, second = jobs.run(STEP, plain=True), jobs.run(), jobs.run()
    assert (first.routes("jax"), second.routes("jax")) == (["miss"], ["hit"])
    assert plain.output == first.output == second.output
    assert [line for line in second.errors.splitlines() if not line.startswith("cupj")] == []
    changed = [
        jobs.run(XLA_FLAGS="--xla_cpu_enable_fast_min_max=false"),
        jobs.run(before="import os; os.sched_getaffinity = lambda _: range(1000)"),
        jobs.run(STEP.replace("* 2", "* 3")),
        jobs.run(STEP.replace("False", "True")),
    ]
    assert [run.routes("jax") for run in changed] == [["miss"]] * len(changed)


def test_the_users_own_cache_comes_first_and_is_filled(jobs):
    own = {"JAX_COMPILATION_CACHE_DIR": "own", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0}
    first = jobs.run(PROGRAMS["jax"], **own | {"JAX_COMPILATION_CACHE_DIR": "elsewhere"})
    runs = [first, jobs.run(**own), jobs.run(**own)]
    assert [run.routes("jax") for run in runs] == [["miss"], ["hit"], []]
    assert {run.output for run in runs} == {"[0 2 4 6]\n"}


def test_a_served_executable_can_be_saved_for_another_process(jobs):
    assert [jobs.run(SAVE).routes("jax") for _ in range(2)] == [["miss"], ["hit"]]
    assert jobs.run(LOAD, plain=True).output == "12\n"


@pytest.mark.parametrize(
    "variables, routes",
    [
        ({"JAX_ENABLE_COMPILATION_CACHE": "false"}, []),
        ({"JAX_COMPILATION_CACHE_MAX_SIZE": 0}, ["caching is turned off"]),
        ({"XLA_FLAGS": "--xla_dump_to=dumps"}, ["XLA is given --xla_dump_to"]),
    ],
)
def test_a_user_who_asks_for_a_compile_gets_one(jobs, variables, routes):
    assert jobs.run(PROGRAMS["jax"], **variables).routes("jax") == routes


def test_a_signals_exception_during_a_hit_reaches_the_job(jobs):
    jobs.run(PROGRAMS["jax"])
    signalled = """
import signal, jax._src.compilation_cache as cache
signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
cache.decompress_executable = lambda _: signal.raise_signal(signal.SIGALRM)
"""
    assert "\nZeroDivisionError" in jobs.run(before=signalled, status=1).errors
    assert jobs.run().routes("jax") == ["hit"]


def test_a_module_with_a_callback_is_not_shared(jobs):
    runs = [jobs.run(CALLBACK, MORE=more) for more in (1, 2)]
    assert [run.output for run in runs] == ["2.0\n", "3.0\n"]
    assert "it calls back into Python" in runs[1].routes("jax")


def test_two_ranks_with_a_collective_finish_though_only_one_hits(jobs, start_daemon):
    (jobs.folder / "job.py").write_text(RANKS)
    for other in jobs.socket, start_daemon().socket:
        meet = f"127.0.0.1:{free_port()}"
        sockets = enumerate([jobs.socket, other])
        ranks = [jobs.start(RANK=rank, MEET=meet, CUPJ_SOCKET=each) for rank, each in sockets]
        ranks = [rank.finish() for rank in ranks]
        assert all("sum 6\n" in rank.output for rank in ranks)
    spans = "it spans several processes"
    assert [rank.routes("jax") for rank in ranks] == [["hit", spans], ["miss", spans]]
