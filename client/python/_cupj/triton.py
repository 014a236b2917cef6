"""Triton's kernels, launchers and tunings. They go through the user's own cache manager, so its
folder is afterwards as a compile would have left it."""

from __future__ import annotations

import ast
import contextlib
import functools
import json
import os
import shutil
import sys
import sysconfig
import weakref
from contextvars import ContextVar
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from . import machine
from .actions import Action, Declined, Outputs
from .hooks import Call, around, caches_are_off, hooked

COMPILER = "triton.compiler.compiler"

# What a kernel refers to. Triton's key has the text of its functions and its constexpr globals. It
# lacks what other names stand for, as after `T = tl.float16` or `exp = tl.exp2`.


class Opaque(Exception):
    """Only Triton's front end can tell what a value does to the kernel."""


@functools.cache
def names_in(text: str) -> tuple[list[list[str]], set[str]]:
    """The dotted names that a function reads, and the names that it binds."""
    nodes = list(ast.walk(ast.parse(text)))
    owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    read = set()
    for node in set(nodes) - owners:
        path: list[str] = []
        while isinstance(node, ast.Attribute):
            path.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            read.add((node.id, *path))
    return sorted(map(list, read)), bound


def release_of(module: str) -> str | None:
    """The release that fixes what is in a module, or None if it is the user's."""
    package = module.partition(".")[0]
    if package in ("builtins", "math"):
        return package
    is_known = package == "triton" or module.startswith("torch._inductor.runtime.")
    return str(sys.modules[package].__version__) if is_known else None


def describe_function(function: Any, seen: list[Any]) -> object:
    from triton.language import constexpr, dtype
    from triton.runtime.jit import JITCallable

    seen.append(function)
    scope = function.get_capture_scope()
    read, bound = names_in(function.src)
    # Triton takes a global of these types for a local that is not yet set.
    visible = (constexpr, dtype, JITCallable, ModuleType, FunctionType, type)
    values = [function.fn.__defaults__, list((function.fn.__kwdefaults__ or {}).values())]
    for name, *path in read:
        if name in scope and (name not in bound or isinstance(scope[name], visible)):
            value = scope[name]
            while path and isinstance(value, ModuleType):
                value = getattr(value, path.pop(0), None)
            if path and isinstance(value, JITCallable):
                raise Opaque
            values.append((name, value))
    flags = [getattr(function, flag, None) for flag in ("noinline", "debug", "__qualname__")]
    return function.src, flags, describe(values, seen)


def describe(value: Any, seen: list[Any]) -> object:
    from triton.language import constexpr, dtype
    from triton.runtime.jit import JITCallable, JITFunction

    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (tuple, list):
        return type(value).__name__, [describe(each, seen) for each in value]
    if type(value) is constexpr:
        return "constexpr", describe(value.value, seen)
    if type(value) is dtype:
        return "dtype", value.name
    if isinstance(value, ModuleType) and (release := release_of(value.__name__)):
        return value.__name__, release
    if isinstance(value, (JITCallable, FunctionType, BuiltinFunctionType, type)):
        homes = sorted(machine.homes(value.fn if isinstance(value, JITCallable) else value))
        releases = [release_of(home) for home in homes]
        if releases and all(releases) and "<locals>" not in value.__qualname__:
            return homes, value.__qualname__, releases
    # A constexpr_function is run as Python, and may read anything.
    if isinstance(value, JITFunction) and not value._repr:
        places = [place for place, each in enumerate(seen) if each is value]
        return ("again", places) if places else describe_function(value, seen)
    raise Opaque


# Kernels.


class Compile(contextlib.ExitStack):
    """A call of triton.compile()."""

    hash: str
    manager: Any
    files: Outputs
    action: Action | None = None


class Restored(BaseException):
    """Ends a compile whose result is now in Triton's cache."""


current: ContextVar[Compile | None] = ContextVar("compile", default=None)


def check_settings(options: Any) -> None:
    from triton import knobs

    compilation = knobs.compilation
    if compilation.always_compile or caches_are_off.get():
        raise Declined("caching is turned off")
    if compilation.override or getattr(options, "ir_override", None):
        raise Declined("its code may be overridden")
    if compilation.instrumentation_mode or knobs.runtime.add_stages_inspection_hook:
        raise Declined("its compiler has been extended")
    for name, value in machine.triton_variables().items():
        if any(word in name for word in ("DUMP", "IR_LOC", "PLUGIN", "REPRO")) and value != "0":
            raise Declined(f"${name} is set")


def settings() -> object:
    """Triton's key has the release of ptxas and the contents of libdevice, wherever they lie."""
    from triton import knobs

    groups = knobs.compilation, knobs.language, knobs.nvidia
    given = [*machine.triton_variables().items(), *(i for g in groups for i in vars(g).items())]
    return sorted(
        (name, value)
        for name, value in given
        if isinstance(value, (int, str)) and not name.upper().endswith("_PATH")
    )


@around("triton", COMPILER, "compile")
def compile_kernel(call: Call) -> Any:
    try:
        with Compile() as running:
            running.callback(current.reset, current.set(running))
            names = call().metadata_group
            if running.action:
                running.action.store({name: running.files[name] for name in names})
    except Restored:
        pass
    return call()


@around("triton", COMPILER, "get_cache_manager")
def note_manager(call: Call) -> Any:
    """The files are taken as they are put, since other processes write to the folder too."""
    manager, running = call(), current.get()
    if not running:
        return manager

    def note_file(put: Call) -> Any:
        data, name, *rest = put.arguments
        data = data if isinstance(data, bytes) else str(data)  # printing a module takes long
        running.files[name] = data if isinstance(data, bytes) else data.encode()
        put.arguments = data, name, *rest
        return put()

    manager.put = hooked("triton", manager.put, note_file)
    running.hash, running.manager, running.files = call["key"], manager, {}
    return manager


@around("triton", COMPILER, "ASTSource.make_ir")
@around("triton", "triton.experimental.gluon._runtime", "GluonASTSource.make_ir")
def kernel(call: Call) -> Any:
    """Triton runs its front end when it has missed in its own cache."""
    from triton import knobs

    source, running = call["self"], current.get()
    if not running:
        return call()
    if call["target"].backend != "cuda":
        raise Declined(f"it is for {call['target'].backend}")
    check_settings(call["options"])
    try:
        if knobs.compilation.allow_non_constexpr_globals:
            raise Opaque
        program = describe(
            [source.fn, [*source.constants.items()], [*source.signature.items()]], []
        )
    except Opaque:
        program = None
    key = "kernel", running.hash, settings(), program or call().str_nodebug()

    def restore(files: Outputs) -> Any:
        group = f"{source.name[:150]}.json"
        if json.loads(files[group])["hash"] != running.hash:
            return None
        paths = {name: running.manager.put(data, name) for name, data in files.items()}
        running.manager.put_group(group, paths)
        return paths

    action = running.enter_context(Action("triton", source.name, key, lease=True))
    if action.find(restore):
        raise Restored
    running.action = action
    return call()


# Launchers, and the module through which Triton calls the driver.


@around("triton", "triton.runtime.build", "_build")
def launcher(call: Call) -> Any:
    import triton
    from triton import knobs

    has_own_headers = all(machine.is_within(each, triton.__path__) for each in call["include_dirs"])
    is_usual = call.by_name.get("language", "c") == "c" and not call["ccflags"]
    if knobs.build.impl or knobs.build.backend_dirs or not has_own_headers or not is_usual:
        raise Declined("its build has been changed")
    compiler = os.environ.get("CC") or shutil.which("gcc") or "clang"
    key = (
        "launcher",
        triton.__version__,
        machine.host_compile(compiler, Path(call["src"]).read_bytes()),
        [call[name] for name in ("name", "libraries")],
        [each.replace(triton.__path__[0], "") for each in call["library_dirs"]],
    )
    path = Path(call["srcdir"], call["name"] + sysconfig.get_config_var("EXT_SUFFIX"))
    with Action("triton", call["name"], key, lease=True) as action:
        if action.find(lambda outputs: path.write_bytes(outputs["module"])):
            return str(path)
        action.store({"module": Path(call()).read_bytes()})
    return call()


# Tunings, which Triton keeps only if it is asked to. They take no lease, since the kernel that is
# timed may talk to other ranks.


@around("triton", "triton.runtime.autotuner", "get_cache_manager")
def tuning(call: Call) -> Any:
    manager, put = call(), call().put
    missed: list[Action] = []

    def get_timings(get_file: Call) -> Any:
        if path := get_file():
            return path
        [name] = get_file.arguments
        key = "tuning", call["key"], settings(), machine.gpus()
        missed.append(Action("triton", name, key, lease=False))
        weakref.finalize(manager, missed[0].end).atexit = False  # if the timing fails
        return missed[0].find(lambda found: json.loads(found[name]) and put(found[name], name))

    def put_timings(put: Call) -> Any:
        timings, name = put.arguments
        missed.pop().store({name: timings.encode()})
        return put()

    manager.get_file = hooked("triton", manager.get_file, get_timings)
    manager.put = hooked("triton", put, put_timings)
    return manager
