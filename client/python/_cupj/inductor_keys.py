"""What the keys of Inductor and AOT autograd leave out, and what no key can cover.

Those keys hold a graph's text. They do not hold the Python that a library has registered with
PyTorch, such as an operator's backward formula, though what that does ends up in the entry.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from . import machine
from .actions import Declined
from .hooks import Call, around

MATCHER = "torch._inductor.pattern_matcher"
OWN_PACKAGES = ("torch", "builtins", "operator", "_operator", "math")
COLLECTIVES = (
    *("c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd"),
    *("_dtensor", "fsdp", "symm_mem"),
)
OWN_NAMESPACES = (
    *("aten", "prim", "prims", "rngprims", "inductor", "profiler", "sparse", "streams"),
    *("mkl", "mkldnn", "onednn", "quantized", "_quantized", "quantized_decomposed", *COLLECTIVES),
)
VARIABLES = ("TORCHINDUCTOR_", "INDUCTOR_", "ATEN_CPU_CAPABILITY", "NVIDIA_TF32_")
CACHING = ("TORCHINDUCTOR_CACHE_DIR", "TORCHINDUCTOR_COMPILE_THREADS")


def is_own(thing: Any) -> bool:
    """Of an operator, a function or a class."""
    if name := operator_name(thing):
        return name.partition("::")[0] in OWN_NAMESPACES
    return all(home.partition(".")[0] in OWN_PACKAGES for home in machine.homes(thing))


# For the thousands of functions in tables(), which are checked for every graph.
is_own_rule = functools.cache(is_own)


def operator_name(thing: Any) -> str | None:
    from torch._ops import OpOverload, OpOverloadPacket

    if isinstance(thing, OpOverload):
        return str(thing.name())
    return thing._qualified_op_name if isinstance(thing, OpOverloadPacket) else None


def nodes(graph: Any) -> Iterator[Any]:
    from torch.fx import GraphModule

    for part in graph.modules():
        if isinstance(part, GraphModule):
            yield from part.graph.nodes


def operators(node: Any) -> list[Any]:
    """One that changes its arguments is itself an argument, of auto_functionalized()."""
    return [each for each in (node.target, *node.args) if operator_name(each)]


def has_ranks() -> bool:
    import torch.distributed as ranks

    return bool(ranks.is_available() and ranks.is_initialized())


def of_ranks() -> object:
    """A graph names a group, and the code for it may hold this process's place in that group."""
    from torch.distributed import distributed_c10d as c10d

    groups = [
        (c10d._world.pg_names[g], [*ranks]) for g, ranks in c10d._world.pg_group_ranks.items()
    ]
    return c10d.get_rank(), sorted(groups)


def has_collective(graph: Any) -> bool:
    names = (str(operator_name(each)) for node in nodes(graph) for each in operators(node))
    return any(name.partition("::")[0] in COLLECTIVES for name in names)


def check_regions(graph: Any) -> None:
    """A part of a graph can have options, which its text does not show."""
    metas = [getattr(part, "meta", {}) for part in graph.modules()]
    metas += [node.meta.get("custom") or {} for node in nodes(graph)]
    if any(meta.get("nested_region_config") for meta in metas):
        raise Declined("a part of it has options of its own")


def tables() -> list[dict[Any, Any]]:
    from torch._decomp import global_decomposition_table
    from torch._inductor.decomposition import decompositions
    from torch._inductor.lowering import lowerings

    return [lowerings, decompositions, global_decomposition_table["post_autograd"]]


def of_compiled_graph(graph: Any) -> object:
    """By now a library's operator is only called, so its signature and its results' layout do."""
    import torch
    from torch.utils._pytree import tree_leaves

    check_regions(graph)
    calls: list[object] = []
    for node in nodes(graph):
        for operator in (each for each in operators(node) if not is_own(each)):
            if not all(is_own(table[operator]) for table in tables() if operator in table):
                raise Declined(f"a library says how to compile {operator_name(operator)}")
            results = [
                (each.shape, each.stride(), each.dtype) if isinstance(each, torch.Tensor) else each
                for each in tree_leaves(node.meta.get("val"))
            ]
            calls.append(repr((str(operator._schema), operator.tags, results)))
    return [*calls, of_ranks()] if has_ranks() and has_collective(graph) else calls


def with_parts(value: Any) -> Iterator[Any]:
    yield value
    for name in value.__tensor_flatten__()[0] if hasattr(value, "__tensor_flatten__") else ():
        yield from with_parts(getattr(value, name))


def check_traced(things: Iterable[Any]) -> None:
    for thing in things:
        if not is_own(thing):
            name = operator_name(thing) or getattr(thing, "__name__", "a function")
            raise Declined(f"it traces {name}, which is not PyTorch's")


def of_traced_function(graph: Any, inputs: list[Any]) -> object:
    """Tracing runs the Python behind each call, and behind each subclass of Tensor."""
    import torch
    from torch.backends import cuda

    check_regions(graph)
    calls = [node for node in nodes(graph) if node.op == "call_function"]
    results = [node.meta.get("example_value") for node in calls]
    values = [*inputs, *(each for each in results if isinstance(each, torch.Tensor))]
    values = [part for value in values for part in with_parts(value)]
    check_traced(each for node in calls for each in (node.target, *operators(node)))
    check_traced({type(each) for each in (*values, *graph.modules())})
    # These call each other, and programs put their own attention in here.
    functions = vars(torch.nn.functional).values()
    check_traced(f for f in functions if inspect.isfunction(f) and machine.homes(f) != {"typing"})
    for name in torch.library._impls:
        namespace, *_, dispatch = name.split("/")
        if namespace == "aten" and dispatch.startswith(("Auto", "Composite", "Functionalize")):
            raise Declined(f"a library has replaced {name}")

    attention = (
        [getattr(cuda, f"{n}_sdp_enabled")() for n in ("flash", "mem_efficient", "math", "cudnn")],
        (cuda.fp16_bf16_reduction_math_sdp_allowed(), torch._C._get_sdp_priority_order()),
    )
    # Before PyTorch 2.16, its own key lacks some of this.
    autocast = [
        (torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in ("cpu", "cuda")
    ]
    # A DTensor is traced as this rank's shard of it.
    shards = [v.device_mesh.get_coordinate() for v in values if hasattr(v, "device_mesh")]
    is_ranked = has_ranks() and (shards or has_collective(graph))
    return attention, autocast, shards, of_ranks() if is_ranked else None


# The modules that have added patterns to Inductor's own passes.
foreign_patterns: list[str] = []


def own_passes() -> Iterator[object]:
    for name, module in list(sys.modules.items()):
        if name.startswith("torch._inductor.fx_passes."):
            for value in vars(module).values():
                yield value
                if type(value) in (list, dict):
                    yield from value.values() if isinstance(value, dict) else value


@around("inductor", MATCHER, "PatternEntry.register")
def note_pattern(call: Call) -> Any:
    """A library's own pass is in Inductor's key, by the uuid() that the library gives it."""
    modules = (
        frame.f_globals.get("__name__", "?")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    caller = next(name for name in modules if not name.startswith(("_cupj.", MATCHER)))
    if not caller.startswith("torch.") and any(call["pass_dicts"] is each for each in own_passes()):
        foreign_patterns.append(caller)
    return call()


def check_process(cache: Any) -> None:
    import torch
    from torch._inductor import config
    from torch._inductor.codecache import FxGraphCache

    if config.trace.enabled:
        raise Declined("the compiler is being debugged")
    if config.cpp_wrapper:
        raise Declined("its C++ wrapper names files in Inductor's folder")
    if config._post_fusion_custom_pass:
        raise Declined("a library has added to Inductor's passes")
    if foreign_patterns:
        raise Declined(f"{foreign_patterns[0]} has added to Inductor's passes")
    for check in FxGraphCache._check_can_cache, cache._get_shape_env:
        file = getattr(getattr(check, "__code__", None), "co_filename", "/")
        if not machine.is_within(file, torch.__path__):
            raise Declined("a library has replaced Inductor's checks of what may be cached")
    for table in tables():
        for operator, function in table.items():
            if not is_own_rule(function) and is_own(operator):
                raise Declined(f"a library says how to compile {operator}")


def of_triton() -> object:
    """Inductor points Triton to PyTorch's ptxas at its first compile, and so not after a hit."""
    import torch

    return {
        name: (value, os.path.isfile(value) and os.path.getsize(value))
        for name, value in machine.triton_variables().items()
        if not machine.is_within(value, torch.__path__)
    }


def of_process() -> object:
    import torch
    from torch._inductor import config_comms
    from torch.backends import cudnn, mkldnn

    switches = (
        (cudnn.enabled, cudnn.deterministic, cudnn.conv.fp32_precision),
        (mkldnn.enabled, mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision),
        config_comms.save_config_portable(),
        (str(torch.get_default_dtype()), torch.get_num_threads()),
    )
    hardware = machine.cpu(), machine.gpus()
    software = machine.python(), machine.packages("")
    return switches, of_triton(), machine.variables(VARIABLES, CACHING), hardware, software


def of_cpp_kernel(command: list[str], source: str, header: str | None) -> object:
    import torch

    own = [*torch.__path__, sysconfig.get_path("include"), "/usr/include", "/usr/local/include"]
    for word in command:
        if word.startswith("-I") and not machine.is_within(word[2:], own):
            raise Declined(f"it is given {word}")
    folders = [os.path.dirname(each) for each in (source, header) if each]
    words = [os.path.basename(w) if os.path.dirname(w) in folders else w for w in command]
    with open(source, "rb") as file:
        host = machine.host_compile(command[0], file.read())
    return words, host, machine.cpu(), torch.__version__, torch.version.git_version
