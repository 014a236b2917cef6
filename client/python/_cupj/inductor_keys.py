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
from collections.abc import Iterator
from typing import Any

from . import machine
from .actions import Declined
from .hooks import Call, around

MATCHER = "torch._inductor.pattern_matcher"
OWN_PACKAGES = ("torch", "builtins", "operator", "_operator", "math")
OWN_NAMESPACES = """aten prim prims rngprims inductor mkl mkldnn onednn quantized _quantized
    quantized_decomposed profiler c10d c10d_functional _c10d_functional _c10d_functional_autograd
    _dtensor fsdp symm_mem sparse streams""".split()  # noqa: SIM905
VARIABLES = ("TORCHINDUCTOR_", "INDUCTOR_", "ATEN_CPU_CAPABILITY", "NVIDIA_TF32_")
CACHING = ("TORCHINDUCTOR_CACHE_DIR", "TORCHINDUCTOR_COMPILE_THREADS")


def is_own(thing: Any) -> bool:
    """Of an operator, a function or a class."""
    if name := operator_name(thing):
        return name.partition("::")[0] in OWN_NAMESPACES
    if inspect.isfunction(thing):
        thing = inspect.unwrap(thing)
    if isinstance(thing, functools.partial):
        return is_own(thing.func)
    thing = getattr(thing, "__objclass__", thing)
    return str(getattr(thing, "__module__", "")).partition(".")[0] in OWN_PACKAGES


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


def foreign_operators(node: Any) -> list[Any]:
    """One that changes its arguments is itself an argument, of auto_functionalized()."""
    return [each for each in (node.target, *node.args) if operator_name(each) and not is_own(each)]


def tables() -> list[dict[Any, Any]]:
    from torch._decomp import global_decomposition_table
    from torch._inductor.decomposition import decompositions
    from torch._inductor.lowering import lowerings

    return [lowerings, decompositions, global_decomposition_table["post_autograd"]]


def of_compiled_graph(graph: Any) -> object:
    """By now a library's operator is only called, so its signature and its results' layout do."""
    import torch
    from torch.utils._pytree import tree_leaves

    calls = []
    for node in nodes(graph):
        for operator in foreign_operators(node):
            if not all(is_own(table[operator]) for table in tables() if operator in table):
                return Declined(f"a library says how to compile {operator_name(operator)}")
            results = [
                (each.shape, each.stride(), each.dtype) if isinstance(each, torch.Tensor) else each
                for each in tree_leaves(node.meta.get("val"))
            ]
            calls.append(repr((str(operator._schema), operator.tags, results)))
    return calls


def foreign_types(value: Any) -> Iterator[type]:
    if not is_own(type(value)):
        yield type(value)
    elif hasattr(value, "__tensor_flatten__"):
        for name in value.__tensor_flatten__()[0]:
            yield from foreign_types(getattr(value, name))


def of_traced_function(graph: Any, inputs: list[Any]) -> object:
    """Tracing runs the Python behind each call, and behind each subclass of Tensor."""
    import torch

    for node in nodes(graph):
        is_foreign = node.op == "call_function" and not is_own(node.target)
        for callee in [node.target] if is_foreign else foreign_operators(node):
            name = operator_name(callee) or getattr(callee, "__name__", "a function")
            return Declined(f"it traces {name}, which is not PyTorch's")
    for value in *inputs, *graph.modules():
        for each in foreign_types(value):
            return Declined(f"it traces {each.__name__}, which is not PyTorch's")
    for name in torch.library._impls:
        namespace, *_, dispatch = name.split("/")
        if namespace == "aten" and dispatch.startswith(("Auto", "Composite", "Functionalize")):
            return Declined(f"a library has replaced {name}")
    return []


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
    if foreign_patterns:
        raise Declined(f"{foreign_patterns[0]} has added to Inductor's passes")
    for check in FxGraphCache._check_can_cache, cache._get_shape_env:
        file = getattr(getattr(check, "__code__", None), "co_filename", "/")
        if not machine.is_within(file, torch.__path__):
            raise Declined("a library has replaced Inductor's checks of what may be cached")
    for table in tables():
        for operator, function in table.items():
            if not is_own(function) and is_own(operator):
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
    from torch.backends import cuda, cudnn, mkldnn

    # These choose among an operator's implementations as it is traced.
    switches = (
        [getattr(cuda, f"{n}_sdp_enabled")() for n in ("flash", "mem_efficient", "math", "cudnn")],
        (cuda.fp16_bf16_reduction_math_sdp_allowed(), torch._C._get_sdp_priority_order()),
        (cudnn.enabled, cudnn.deterministic, mkldnn.enabled, mkldnn.matmul.fp32_precision),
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
        compile = machine.host_compile(command[0], file.read())
    return words, compile, machine.cpu(), torch.__version__, torch.version.git_version
