"""torch.compile's graphs, tunings and C++ kernels. They go into Inductor's own folder, from which
it loads them as it would its own.

AOT autograd's entry for a function names the entries of its forward and backward graphs. It spares
the tracing, and they spare the compiles.
"""

from __future__ import annotations

import atexit
import contextlib
import io
import json
import os
import pickle
import pickletools
import shlex
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Callable

from . import inductor_keys as keys
from . import machine
from .actions import Action, Declined, Outputs, reason_for
from .hooks import Call, around, caches_are_off

CODECACHE = "torch._inductor.codecache"
AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
AUTOTUNE_CACHE = "torch._inductor.runtime.autotune_cache"
HEURISTICS = "torch._inductor.runtime.triton_heuristics"
BUILDER = "torch._inductor.cpp_builder"


def own_folder() -> str:
    from torch._inductor.runtime.runtime_utils import cache_dir

    return os.path.join(cache_dir(), "")


def write(path: str, data: bytes) -> bool:
    from torch._inductor.codecache import write_atomic

    write_atomic(path, data, make_dirs=True)
    return True


def check_caching() -> None:
    import torch

    if torch._inductor.config.force_disable_caches:
        raise Declined("caching is turned off")


@around("inductor", HEURISTICS, "CachingAutotuner._precompile_config")
def tell_triton(call: Call) -> Any:
    token = caches_are_off.set(call["self"].inductor_meta.get("force_disable_caches", False))
    try:
        return call()
    finally:
        caches_are_off.reset(token)


# Graphs.

# By Inductor's key: what that key leaves out of a graph, and why a graph is not shared.
left_out: dict[str, object] = {}
refusals: dict[str, str] = {}
# By Inductor's key: the look-ups that have missed, until Inductor saves its entry.
missed: dict[str, Action] = {}
current: ContextVar[contextlib.ExitStack | None] = ContextVar("compile", default=None)


def note(key: str, describe: Callable[..., object], *arguments: Any) -> None:
    try:
        left_out[key] = describe(*arguments)
        refusals.pop(key, None)
    except Exception as error:
        refusals[key] = reason_for(error)


@around("inductor", CODECACHE, "compiled_fx_graph_hash")
def note_graph(call: Call) -> Any:
    note(call()[0], keys.of_compiled_graph, call["gm"])
    return call()


@around("inductor", AUTOGRAD_CACHE, "autograd_cache_key")
def note_function(call: Call) -> Any:
    graph, inputs = list(call.by_name.values())[:2]
    note(call()[0], keys.of_traced_function, getattr(graph, "gm", graph), inputs)
    return call()


@around("inductor", "torch._inductor.compile_fx", "_compile_fx_inner")
def compile_graph(call: Call) -> Any:
    with contextlib.ExitStack() as running:
        running.callback(current.reset, current.set(running))
        return call()


def move_paths(entry: bytes, old: str, new: str) -> bytes:
    """A pickled kernel has the paths of its source and its tuning in the first process's folder.
    Frames are optional, and would have the old lengths."""
    if old == new or os.fsencode(old) not in entry:
        return entry
    moved, source = io.BytesIO(), io.BytesIO(entry)
    for code, value, start in pickletools.genops(source):
        if "UNICODE" in code.name and isinstance(value, str) and value.startswith(old):
            text = (new + value[len(old) :]).encode(errors="surrogatepass")
            moved.write(pickle.BINUNICODE + len(text).to_bytes(4, "little") + text)
        elif code.name != "FRAME":
            moved.write(entry[start : source.tell()])
    return moved.getvalue()


def find_graph(call: Call, rest: object, lease: bool) -> Action:
    """After a hit, the action has ended and call() gives the entry."""
    from torch._inductor.codecache import sha256_hash

    cache, key = call["cls"], call["key"]

    def load(outputs: Outputs) -> Any:
        entry = move_paths(outputs["entry"], os.fsdecode(outputs["folder"]), own_folder())
        path = os.path.join(cache._get_tmp_dir_for_key(key), sha256_hash(entry))
        write(path, entry)
        if call.again()[0] is None:
            os.unlink(path)
        return call()[0]

    action = Action("inductor", key, (cache.__name__, key, rest, keys.of_process()), lease=lease)
    action.find(load, lambda guards: call["evaluate_guards"](guards, call["hints"]))
    return action


@around("inductor", CODECACHE, "GuardedCache.find_guarded_entry")
def graph(call: Call) -> Any:
    key, running = call["key"], current.get()
    is_traced = call["cls"].__name__ == "AOTAutogradCache"
    if key in missed:
        missed.pop(key).end()
    if call()[0] is not None or not call["local"]:
        return call()
    keys.check_process(call["cls"])
    if not is_traced and not running:
        # AOT autograd's entry asks for its graphs, which may or may not have collectives.
        for rest in [[], [keys.of_ranks()]] if keys.has_ranks() else [[]]:
            if call()[0] is None:
                find_graph(call, rest, lease=False).end()
        return call()
    if key in refusals or key not in left_out:
        raise Declined(refusals.get(key, "another library has made its key"))
    # AOT autograd saves its entry only at the first backward pass. In a process group, any pass of
    # the compiler may hold a collective.
    action = find_graph(call, left_out[key], lease=not is_traced and not keys.has_ranks())
    if action.handle:
        missed[key] = action
    if running and not is_traced:
        running.enter_context(action)
        running.callback(missed.pop, key, None)
    return call()


@around("inductor", CODECACHE, "FxGraphCache._write_to_local_cache")
@around("inductor", AUTOGRAD_CACHE, "AOTAutogradCache._write_to_local_cache")
def save_graph(call: Call) -> Any:
    action = missed.pop(call["key"], None)
    if action and action.handle:
        guards = pickle.loads(call["content"]).guards_expr
        action.store({"entry": call["content"], "folder": os.fsencode(own_folder())}, guards)
    return call()


@atexit.register
def count_unsaved() -> None:
    """The keys of AOT autograd start with "a". Other actions belong to a thread that compiles."""
    for key in list(missed):
        if key.startswith("a") and (action := missed.pop(key, None)):
            action.end("PyTorch did not save it, as when no backward pass runs")


# Tunings: which of a Triton kernel's configurations ran fastest.


def tuning_action(cache: Any) -> Action:
    name = os.path.basename(cache.local_cache[1])
    key = name, cache.configs_hash, machine.gpus(), keys.of_triton()
    return Action("inductor", name, key, lease=False)


@around("inductor", AUTOTUNE_CACHE, "AutotuneCache._read")
def read_tuning(call: Call) -> Any:
    cache = call["self"]
    if call() or not cache.local_cache:
        return call()

    def load(outputs: Outputs) -> Any:
        return json.loads(outputs["best"]) and write(cache.local_cache[1], outputs["best"])

    action = tuning_action(cache)
    found = action.find(load)
    action.end()  # this may be a compile worker, which does not tune
    return call.again() if found else call()


@around("inductor", AUTOTUNE_CACHE, "AutotuneCache.save")
def save_tuning(call: Call) -> Any:
    cache = call["self"]
    call()
    if cache.local_cache:
        with tuning_action(cache) as action:
            action.find(lambda _older: None)
            action.store({"best": Path(cache.local_cache[1]).read_bytes()})
    return call()


# C++ kernels.

# By its header: the build of a precompiled header, which waits for a kernel that needs it.
put_off: dict[str, Call] = {}


@around("inductor", CODECACHE, "_worker_compile_cpp")
def put_off_header(call: Call) -> Any:
    builder = call["cpp_builders"][0]
    if not builder._precompiling:
        return call()
    put_off[builder.get_target_file_path().rpartition(".")[0]] = call
    return None


@around("inductor", BUILDER, "CppBuilder.build")
def cpp_kernel(call: Call) -> Any:
    builder = call["self"]
    words, target = shlex.split(builder.get_command_line()), builder.get_target_file_path()
    header = words[words.index("-include") + 1] if "-include" in words else None

    def build() -> None:
        if header in put_off:
            put_off[header].again()
        call()

    source = target.removesuffix(".so") + ".cpp"
    if not source.endswith(".main.cpp") or source not in words:
        return build()
    try:
        check_caching()
        key = keys.of_cpp_kernel(words, source, header)
    except Declined:
        build()
        raise
    with Action("inductor", os.path.basename(source), key, lease=True) as action:
        if not action.find(lambda outputs: write(target, outputs["module"])):
            build()
            action.store({"module": Path(target).read_bytes()})
    return None


@around("inductor", "torch._inductor.cpu_vec_isa", "VecISA.check_build")
def vector_probe(call: Call) -> Any:
    """Inductor compiles a program for each set of vector instructions, and starts Python on it."""
    import torch
    from torch._inductor.cpp_builder import get_cpp_compiler

    check_caching()
    compiler, flags = get_cpp_compiler(), call["self"].build_arch_flags()
    key = (
        (call["code"], flags, torch.__version__),
        (machine.host_compile(compiler, b""), machine.cpu()),
    )
    with Action("inductor", str(call["self"]), key, lease=True) as action:
        if action.find(lambda outputs: outputs["works"]):
            return True
        if call():
            action.store({"works": b"yes"})
    return call()
