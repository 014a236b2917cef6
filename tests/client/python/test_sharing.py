"""What holds for each of the frameworks: one compile for all ranks and nodes, and no harm."""

import functools
import os
import signal
from pathlib import Path

import pytest

from harness import processes
from harness.frameworks import KINDS, PROGRAMS
from harness.paths import DEPS
from harness.store import Store, wait_for

each_framework = pytest.mark.parametrize("framework", PROGRAMS)
quick_frameworks = pytest.mark.parametrize("framework", ["triton", "jax"])

# A function that runs while the process holds its lease.
INSIDE = {
    "triton": ("triton.backends.nvidia.compiler", "CUDABackend.make_llir"),
    "torch": ("torch._inductor.compile_fx", "fx_codegen_and_compile"),
    "jax": ("jax._src.compiler", "backend_compile_and_load"),
}


FOREVER = "import _cupj.actions; _cupj.actions.LEASE_MS = 10**9"
HANDLER = "import signal; signal.signal(signal.SIGUSR1, lambda *_: 1 / 0)"


def inside_the_compile(framework, statement):
    module, name = INSIDE[framework]
    return f"""
import {module} as module
inner = module.{name}
def outer(*arguments, **keywords):
    {statement}
    return inner(*arguments, **keywords)
module.{name} = outer
"""


def has_library(job):
    return "libcupj.so" in Path(f"/proc/{job.process.pid}/maps").read_text()


def holder_and_waiter(jobs, framework, then="pass", before=""):
    hold = inside_the_compile(framework, f"print('holding'); input(); {then}")
    holder = jobs.start(PROGRAMS[framework], before=hold + before)
    assert holder.process.stdout.readline() == "holding\n"
    waiter = jobs.start(before=inside_the_compile(framework, then) + HANDLER)
    # `run` leaves it one socket, and the look-up opens another.
    files = functools.partial(processes.open_files, waiter.process.pid)
    processes.wait_until(
        lambda: has_library(waiter) and str(files()).count("socket:") > 1, "it looks up"
    )
    return holder, waiter


@each_framework
def test_another_node_compiles_nothing_and_another_release_all(
    start_daemon, jobs, tmp_path, framework
):
    kind = KINDS[framework]
    with Store(tmp_path) as store:
        near, far = start_daemon(*store.flags()), start_daemon(*store.flags())
        for node in near, far:
            wait_for(node, state="ok")
        first = jobs.run(PROGRAMS[framework], CUPJ_SOCKET=near.socket)
        count = len(first.routes(kind))
        assert count and first.routes(kind) == ["miss"] * count
        wait_for(near, uploads=count + (framework == "triton"))  # and its ptxas
        second = jobs.run(CUPJ_SOCKET=far.socket)
        assert (second.output, set(second.routes(kind))) == (first.output, {"hit"})
        served = far.stats()["programs"][kind]["remote"]
        assert f"summary: {kind}: {served} served" in second.errors
        if "CUPJ_PYTHON" not in os.environ:
            earlier = jobs.run(CUPJ_SOCKET=far.socket, PYTHONPATH=DEPS / "overlays/earlier")
            assert set(earlier.routes(kind)) == {"miss"}


@quick_frameworks
def test_eight_cold_ranks_compile_once(jobs, framework):
    plain = jobs.run(PROGRAMS[framework], plain=True)
    ranks = [rank.finish() for rank in [jobs.start() for _ in range(8)]]
    assert {rank.output for rank in ranks} == {plain.output}
    assert sorted(sum((rank.routes(framework) for rank in ranks), [])) == ["hit"] * 7 + ["miss"]


@each_framework
def test_a_failing_compile_fails_in_the_same_way_in_every_rank(jobs, framework):
    holder, waiter = holder_and_waiter(jobs, framework, "raise ArithmeticError('no luck')")
    for rank in holder.finish(1, "\n"), waiter.finish(1):
        assert "ArithmeticError: no luck" in rank.errors
        assert "it failed" in rank.routes(KINDS[framework])


@each_framework
def test_a_killed_holder_is_replaced(jobs, framework):
    holder, waiter = holder_and_waiter(jobs, framework, before=FOREVER)
    holder.process.send_signal(signal.SIGKILL)
    assert set(waiter.finish().routes(KINDS[framework])) == {"miss"}


@quick_frameworks
def test_a_signal_reaches_a_rank_that_waits(jobs, framework):
    holder, waiter = holder_and_waiter(jobs, framework, before=FOREVER)
    waiter.process.send_signal(signal.SIGUSR1)
    assert "\nZeroDivisionError" in waiter.finish(1).errors
    assert holder.finish(0, "\n").routes(framework) == ["miss"]


def test_a_jax_holder_that_waits_for_its_waiter_loses_its_lease(jobs):
    short = "import _cupj.actions; _cupj.actions.LEASE_MS = 1000"
    holder, waiter = holder_and_waiter(jobs, "jax", before=short)
    assert waiter.finish().output == holder.finish(0, "\n").output


@each_framework
def test_a_damaged_entry_costs_one_miss(jobs, framework):
    damage = f"""
import {framework}
from _cupj.actions import Action
store = Action.store
Action.store = lambda self, outputs, *rest: store(self, dict.fromkeys(outputs, b"junk"), *rest)
"""
    runs = [jobs.run(PROGRAMS[framework], before=damage), jobs.run(), jobs.run()]
    assert len({run.output for run in runs}) == 1
    assert "miss" in runs[1].routes(KINDS[framework])
    assert set(runs[2].routes(KINDS[framework])) == {"hit"}


@quick_frameworks
@pytest.mark.parametrize("method", ["__init__", "find", "store"])
def test_a_fault_in_cupj_leaves_the_job_as_it_is(jobs, framework, method):
    fault = f"import {framework}, _cupj.actions; _cupj.actions.Action.{method} = None\n"
    count = inside_the_compile(framework, "print('compiling')")
    plain = jobs.run(PROGRAMS[framework], before=count, plain=True)
    assert jobs.run(before=fault + count).output == plain.output


@quick_frameworks
def test_a_skipped_kind_is_left_alone(jobs, framework):
    done = jobs.run(PROGRAMS[framework], flags=["--skip", f"ptxas, {framework}"])
    assert "0 served: cupj saw no compile" in done.errors
