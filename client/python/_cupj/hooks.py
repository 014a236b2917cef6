"""Puts hooks around a framework's functions as the job imports them.

A hook gets a Call, and returns the function's result. Whatever goes wrong in it, the job gets what
the function alone would have given: the same result or the same exception, from one run.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

from .actions import count_unshared, is_from_signal, reason_for
from .releases import FRAMEWORKS, objection


class Call:
    """call() runs the function, or repeats its outcome. call["name"] is an argument."""

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        self.function, self.arguments, self.keywords = function, arguments, keywords
        self.has_run = False
        self.result: Any = None
        self.error: Exception | None = None

    def __getitem__(self, name: str) -> Any:
        return self.by_name[name]

    @functools.cached_property
    def by_name(self) -> dict[str, Any]:
        bound = inspect.signature(self.function).bind(*self.arguments, **self.keywords)
        bound.apply_defaults()
        return bound.arguments

    def __call__(self) -> Any:
        if self.error:
            raise self.error
        return self.result if self.has_run else self.again()

    def again(self) -> Any:
        try:
            self.result = self.function(*self.arguments, **self.keywords)
        except Exception as error:
            self.error = error
            raise
        self.has_run = True
        return self.result


Hook = Callable[[Call], Any]

# Set while Inductor, with all its caches off, has Triton compile in an empty folder.
caches_are_off = ContextVar("caches_are_off", default=False)

# The kinds whose hooks do nothing. One hook may be unsafe without another.
disabled: set[str] = set()
# For each module that is yet to be imported: a kind, a function's name, and its hook.
waiting: dict[str, list[tuple[str, str, Hook]]] = {}


def hooked(kind: str, function: Callable[..., Any], hook: Hook) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        call = Call(function, arguments, keywords)
        try:
            if kind not in disabled:
                return hook(call)
        except Exception as error:
            if error is call.error or is_from_signal(error):
                raise
            count_unshared(kind, hook.__name__, reason_for(error))
        return call()

    return wrapper


def around(kind: str, module: str, name: str) -> Callable[[Hook], Hook]:
    """A decorator. `name` is that of a function, or "Class.method"."""

    def register(hook: Hook) -> Hook:
        waiting.setdefault(module, []).append((kind, name, hook))
        return hook

    return register


def patch(module: ModuleType, kind: str, name: str, hook: Hook) -> None:
    *classes, name = name.split(".")
    owner = functools.reduce(getattr, classes, module)
    function = vars(owner)[name]
    if isinstance(function, (staticmethod, classmethod)):
        setattr(owner, name, type(function)(hooked(kind, function.__func__, hook)))
    else:
        setattr(owner, name, hooked(kind, function, hook))


def patch_if_tested(module: ModuleType, kind: str, name: str, hook: Hook) -> None:
    framework = FRAMEWORKS[kind]
    try:
        why = objection(framework, str(sys.modules[framework.distributions[0]].__version__))
        if not why:
            patch(module, kind, name, hook)
    except Exception as error:
        why = reason_for(error)
    if why:
        disabled.add(kind)
        count_unshared(kind, module.__name__, why)


class Patcher:
    """A finder that asks those after it, and stands in for the loader that they give."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = cls(spec.loader)  # type: ignore[assignment]
                return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and module.__spec__.loader is self:  # type: ignore[comparison-overlap]
            module.__spec__.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        for kind, name, hook in waiting.pop(module.__name__, []):
            if kind not in disabled:
                patch_if_tested(module, kind, name, hook)


sys.meta_path.insert(0, Patcher)
