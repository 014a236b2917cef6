"""Compiles the variants of each scenario, each with Inductor's own cache empty. It checks the
results against eager mode, and prints what came from a cache.

Most functions only multiply matrices, which needs no C++ compiler.
"""

import contextlib
import functools
import json
import os
from unittest import mock

import torch
from torch._dynamo.utils import counters
from torch._inductor import config, lowering, pattern_matcher
from torch._inductor.codecache import FxGraphCache
from torch._inductor.fx_passes import post_grad
from torch._inductor.runtime.autotune_cache import AutotuneCache
from torch._inductor.runtime.runtime_utils import cache_dir
from torch._inductor.utils import fresh_cache
from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.distributed.fake_pg import FakeStore
from triton import Config

found = {}


def scenario(*variants):
    def run(function):
        for variant in variants:
            torch._dynamo.reset()
            counters.clear()
            with fresh_cache():
                found.setdefault(function.__name__, []).append(function(variant))

    return run


def check(function, x, around=contextlib.nullcontext, **options):
    results = []
    for each in function, torch.compile(function, **options):
        with around():
            results += [each(x)]
        if x.requires_grad:
            results += torch.autograd.grad(results[-1], x, torch.ones_like(results[-1]))
    half = len(results) // 2
    torch.testing.assert_close(results[:half], results[half:])
    if counters["aot_autograd"]["autograd_cache_hit"]:
        return "all"
    hits, misses = (counters["inductor"][f"fxgraph_cache_{each}"] for each in ("hit", "miss"))
    return "nothing" if not hits else "some graphs" if misses else "graphs"


def matrix(size, **options):
    return torch.rand(size, size, **options)


@scenario(False, False, True)
def helper(transposes):
    helper = (lambda x: x.T) if transposes else (lambda x: x)
    return check(lambda x: x @ helper(x), matrix(20))


@scenario(True, True, False)
def option(value):
    return check(lambda x: x @ x, matrix(21), options={"size_asserts": value})


@scenario(30, 50, 31, 51)
def shapes(size):
    """One graph, whose slice Inductor resolves by a guard on the size."""
    return check(lambda x: x[:40] @ x.T, torch.rand(size, 22), dynamic=True)


@scenario(True, True, False)
def switch(enabled):
    with torch.backends.mkldnn.flags(enabled=enabled, allow_tf32=None):
        return check(lambda x: x @ x, matrix(23))


@torch.library.custom_op("library::scale", mutates_args=())
def scale(x: torch.Tensor, by: float) -> torch.Tensor:
    return x * by


scale.register_fake(lambda x, by: torch.empty_like(x))


@scenario(2.0, 2.0, 3.0)
def backward_formula(slope):
    scale.register_autograd(lambda _, gradient: (scale(gradient, slope), None))
    return check(lambda x: torch.ops.library.scale(x, 2.0), matrix(24, requires_grad=True))


@scenario(4, 4, 5)
def result_layout(rows):
    with torch.library._scoped_library("layouts", "FRAGMENT") as library:
        library.define("top(Tensor x) -> Tensor")
        for dispatch in "CPU", "Meta":
            library.impl("top", lambda x: x[:rows].clone(), dispatch)
        torch._subclasses.FakeTensorMode.cache_clear()
        return check(lambda x: torch.ops.layouts.top(x) @ x, matrix(25))


class Factor(torch.Tensor):
    """A library's subclass, which can only be multiplied."""

    transposes = False

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
        self.inner = inner
        return self

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return Factor(parts["inner"])

    def __repr__(self):
        return "Factor"

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments, keywords=None):
        x = arguments[0].inner
        if operator is not torch.ops.aten.mm.default:
            return Factor(operator(x, *arguments[1:], **keywords or {}))
        return x @ (x.T if cls.transposes else x)


@scenario(False, False, True)
def subclass(transposes):
    Factor.transposes = transposes
    return check(lambda x: torch.mm(x, x), Factor(matrix(26)))


@scenario(False, False, True)
def replaced_function(transposes):
    @functools.wraps(functional.silu)
    def silu(x):
        return x.T if transposes else x

    with mock.patch.object(functional, "silu", torch.compiler.allow_in_graph(silu)):
        return check(lambda x: functional.silu(x) @ x, matrix(34))


@scenario(SDPBackend.MATH, SDPBackend.MATH, SDPBackend.FLASH_ATTENTION)
def attention_switch(backend):
    """The backward pass runs outside it."""
    return check(lambda x: x @ x, matrix(35, requires_grad=True), lambda: sdpa_kernel(backend))


@scenario(torch.float16, torch.float16, torch.bfloat16)
def autocast(dtype):
    return check(lambda x: x @ x, matrix(37), lambda: torch.autocast("cpu", dtype))


@scenario(0, 0, 1)
def shard(rank):
    """Each rank multiplies its own columns of x. PyTorch 2.11 never finds such a trace again."""
    torch.distributed.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
    mesh = init_device_mesh("cpu", (2,))
    weight = DTensor.from_local(torch.rand(18, 36), mesh, [Shard(0)])
    x = DTensor.from_local(matrix(36), mesh, [Replicate()])
    try:
        return check(lambda x: (x @ weight).to_local(), x) != "nothing"
    finally:
        torch.distributed.destroy_process_group()


@scenario(1, 2)
def cache_off(_):
    with config.patch(fx_graph_cache=False):
        return check(lambda x: x @ x, matrix(27))


@scenario(1, 2)
def all_caches_off(_):
    with config.patch(force_disable_caches=True):
        return check(lambda x: x @ x, matrix(28))


@scenario(1, 2)
def replaced_checks(_):
    with mock.patch.object(FxGraphCache, "_check_can_cache", lambda *_, **__: None):
        return check(lambda x: x @ x, matrix(29))


@scenario(1, 2)
def tuning(_):
    configs = [Config({"XBLOCK": 8}, num_warps=warps) for warps in (2, 4)]
    cache = AutotuneCache.create({}, os.path.join(cache_dir(), "ab/kernel.py"), "configs")
    best = cache.read_best({}, configs)
    cache.save(configs[1], 1)
    return best and best.num_warps


@scenario(1, 2)
def own_lowering(_):
    with mock.patch.dict(lowering.lowerings, {torch.ops.library.scale.default: lambda x, by: x}):
        return check(lambda x: torch.ops.library.scale(x @ x, 1.0), matrix(32))


@pattern_matcher.register_graph_pattern(
    pattern_matcher.CallFunctionVarArgs(torch.ops.aten.sin.default),
    pass_dict=post_grad.pass_patterns[1],
)
def rewrite(match, *arguments):
    pass


@scenario(1, 2)
def own_pattern(_):
    return check(lambda x: x @ x, matrix(33))


print(json.dumps(found))
