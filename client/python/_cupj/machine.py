"""What the frameworks leave out of their keys, since their caches are made for one machine."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from types import FunctionType
from typing import Any

from .actions import Declined

CPU_FACTS = ("vendor_id", "cpu family", "model\t", "flags", "CPU ", "Features")
COMPILER_VARIABLES = (
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
)
# The headers of C++, C, Python, CUDA and PyTorch, which the versions in a key stand for.
KNOWN_HEADER = re.compile(
    rb"""[<"]( [a-z_]+ | (torch|ATen|c10)/[\w/]+\.h
        | (Python|cuda|omp|dlfcn|assert|float|limits|math|std[a-z]+|string|unistd)\.h )[>"]""",
    re.VERBOSE,
)

WRAPPING_MODULES = {"contextlib", "functools", "typing_extensions", "warnings", "_py_warnings"}

# Triton's variables that only say where and how it caches.
TRITON_PREFIXES = ("TRITON_", "MLIR_", "LLVM_", "NVPTX_", "PTXAS_", "DISABLE_", "ALLOW_", "USE_IR_")
TRITON_CACHING = (
    "TRITON_CACHE_",
    "TRITON_HOME",
    "TRITON_REMOTE_",
    "TRITON_REDIS_",
    "TRITON_PRINT_AUTOTUNING",
)


def variables(prefixes: tuple[str, ...], but: tuple[str, ...] = ()) -> dict[str, str]:
    names = (name for name in os.environ if name.startswith(prefixes) and not name.startswith(but))
    return {name: os.environ[name] for name in sorted(names)}


def triton_variables() -> dict[str, str]:
    return variables(TRITON_PREFIXES, TRITON_CACHING)


@functools.cache
def python() -> object:
    return sys.version, sys.abiflags, os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION")


@functools.cache
def cpu() -> object:
    with open("/proc/cpuinfo", encoding="latin-1") as info:
        first = itertools.takewhile(str.strip, info)
        return [line for line in first if line.startswith(CPU_FACTS)]


@functools.cache
def gpus() -> object:
    """The driver and the models. Asking CUDA would start it in a framework's compile workers."""
    folder = Path("/proc/driver/nvidia")
    files = [*folder.glob("version"), *folder.glob("gpus/*/information")]
    return sorted({file.read_bytes().partition(b"\n")[0] for file in files})


@functools.cache
def packages(*prefixes: str) -> object:
    """The names and versions of the installed packages whose names start so."""
    names = set()
    for folder in sys.path:
        with contextlib.suppress(OSError):
            names |= {name for name in os.listdir(folder) if name.endswith("-info")}
    return sorted(n for n in names if n.startswith(prefixes) and not n.startswith("cupj-"))


@functools.cache
def compiler_version(program: str) -> bytes:
    return subprocess.check_output([program, "--version"], env={**os.environ, "LC_ALL": "C"})


def host_compile(program: str, source: bytes) -> object:
    """The key for a module of C or C++, but for its options."""
    for header in re.findall(rb"^\s*#\s*include\s*(\S+)", source, re.MULTILINE):
        if not KNOWN_HEADER.fullmatch(header):
            raise Declined(f"it includes {header.decode()}")
    return source, compiler_version(program), variables(COMPILER_VARIABLES), python()


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(Path(path).resolve().is_relative_to(Path(each).resolve()) for each in folders)


def homes(thing: Any) -> set[str]:
    """The modules that wrote a function or a class, and all that it wraps. A wrapper's __module__
    is that of what it wraps. The standard library's wrappers are left out."""
    found: set[str] = set()
    while isinstance(thing, (FunctionType, functools.partial)):
        if isinstance(thing, FunctionType):
            found.add(thing.__globals__.get("__name__", "?"))
        thing = getattr(thing, "__wrapped__", getattr(thing, "func", None))
    if thing is not None:
        found.add(str(getattr(getattr(thing, "__objclass__", thing), "__module__", "?")))
    return found - WRAPPING_MODULES
