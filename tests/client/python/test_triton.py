"""Triton's kernels, launchers and tunings are served, and never stale. It compiles with no GPU."""

import pytest

from harness.frameworks import PROGRAMS, TRITON

# Each change is a text and its replacement.
KERNEL = """
import os, settings
from triton.language import exp as curve
LIMIT = tl.constexpr(3)
TYPE = tl.float16
start = os.getpid()  # a kernel's local has this name too

@triton.jit
def helper(x, scale: tl.constexpr = settings.DEFAULT):
    return x * scale + 1

@triton.jit
def other(x):
    return x - 5

@triton.jit
def kernel(X, STEPS: tl.constexpr):
    start = tl.load(X)
    x = curve(helper(start)).to(TYPE) + settings.OFFSET
    tl.store(X, STEPS[0](tl.minimum(x, LIMIT)))

compile(kernel, {"num_warps": 4}, STEPS=(other,))
"""
SETTINGS = "import triton.language as tl\nOFFSET = tl.constexpr(7)\nDEFAULT = 2\n"
CHANGES = {
    "kernel": ("tl.minimum", "tl.maximum"),
    "helper": ("scale + 1", "scale + 2"),
    "option": ('warps": 4', 'warps": 8'),
    "constexpr": ("constexpr(3)", "constexpr(4)"),
    # Triton's own key misses the rest.
    "type": ("tl.float16", "tl.bfloat16"),
    "import": ("exp as", "log as"),
    "other module": ("constexpr(7)", "constexpr(8)"),
    "default": ("DEFAULT = 2", "DEFAULT = 3"),
    "function in a tuple": ("x - 5", "x - 6"),
}

# Each of these reads the file "number" where no key sees it.
PYTHON = """
import functools

def read():
    return int(open("number").read())

@tl.core.builtin
def builtin(_semantic=None):
    return tl.constexpr(read())

@triton.constexpr_function
def constexpr_function():
    import pathlib
    return int(pathlib.Path("number").read_text())

@triton.jit
def helper():
    pass
helper.number = tl.constexpr(read())

@tl.core.builtin
@functools.wraps(tl.exp)
def wrapper(x, _semantic=None):
    return tl.constexpr(read())

@triton.jit
def first(X):
    tl.store(X, builtin())
@triton.jit
def second(X):
    tl.store(X, constexpr_function())
@triton.jit
def third(X):
    tl.store(X, helper.number)
@triton.jit
def fourth(X):
    tl.store(X, wrapper(X))
for kernel in first, second, third, fourth:
    compile(kernel)
"""

GLUON = """
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource as ASTSource

@gluon.jit
def kernel(X, LAYOUT: gl.constexpr):
    gl.store(X + gl.arange(0, 256, layout=LAYOUT), 1.0)
for width in 1, 2:
    compile(kernel, LAYOUT=gl.BlockedLayout([width], [32], [4], [0]))
"""

LAUNCHER = """
from triton.runtime.build import compile_module_from_src
print(compile_module_from_src('''
#include <Python.h>
// more
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "made", "one"};
PyMODINIT_FUNC PyInit_made(void) { return PyModule_Create(&module); }
''', "made").__doc__)
"""

# Tuning needs a GPU only for its target, if it is given the times.
TUNING = """
import types
target = GPUTarget("cuda", 90, 32)
triton.runtime.driver.set_active(types.SimpleNamespace(get_current_target=lambda: target))
configs = [triton.Config({}, num_warps=warps) for warps in (2, 4)]

@triton.autotune(configs, key=[], do_bench=print)
@triton.jit
def kernel(X):
    pass

def measure():
    kernel.configs_timings = dict(zip(configs, [2.0, 1.0]))
print(kernel.check_disk_cache((1,), configs, measure), [c.num_warps for c in kernel.cache.values()])
"""

MANAGER = """
from triton.runtime.cache import FileCacheManager
class Manager(FileCacheManager):
    def put_group(self, name, group):
        print("own manager", sorted(group))
        return super().put_group(name, group)
"""


def test_whatever_changes_the_code_misses(jobs):
    def run(old="", new="", **options):
        (jobs.folder / "settings.py").write_text(SETTINGS.replace(old, new))
        program = (TRITON + KERNEL).replace(old, new)
        # A cubin records its source's time, unless it has no line table.
        return jobs.run(program, PYTHONDONTWRITEBYTECODE=1, TRITON_DISABLE_LINE_INFO=1, **options)

    plain, first, second = run(plain=True), run(), run()
    assert (first.routes("triton"), second.routes("triton")) == (["miss"], ["hit"])
    assert plain.output == first.output == second.output
    for change, texts in CHANGES.items():
        changed = run(*texts)
        assert changed.routes("triton") == ["miss"] and changed.output != plain.output, change
    assert run(TRITON_OVERRIDE_ARCH="sm89").routes("triton") == ["miss"]


def test_a_kernel_that_runs_the_users_python_is_known_by_its_ir(jobs):
    routes = []
    for number in "112":
        (jobs.folder / "number").write_text(number)
        routes += jobs.run(TRITON + PYTHON).routes("triton")
    assert routes == ["miss"] * 4 + ["hit"] * 4 + ["miss"] * 4


def test_gluon_is_served(jobs):
    first, second = jobs.run(TRITON + GLUON), jobs.run()
    assert (first.routes("triton"), second.routes("triton")) == (["miss"] * 2, ["hit"] * 2)
    assert first.output == second.output


def test_a_launcher_is_served_unless_its_text_or_headers_may_differ(jobs):
    (jobs.folder / "own.h").touch()
    runs = [jobs.run(LAUNCHER), jobs.run(), jobs.run(CPATH=jobs.folder)]
    runs += [jobs.run(LAUNCHER.replace('"one"', '"two"'))]
    runs += [jobs.run(LAUNCHER.replace("// more", '#include "own.h"'), CPATH=jobs.folder)]
    assert [(run.output.strip(), *run.routes("triton")) for run in runs] == [
        ("one", "miss"),
        ("one", "hit"),
        ("one", "miss"),
        ("two", "miss"),
        ("one", 'it includes "own.h"'),
    ]


def test_a_tuning_is_served(jobs):
    assert [jobs.run(TRITON + TUNING).output, jobs.run().output] == ["False []\n", "True [4]\n"]


def test_the_users_cache_manager_gets_what_is_served(jobs):
    (jobs.folder / "own.py").write_text(MANAGER)
    own = {"TRITON_CACHE_MANAGER": "own:Manager"}
    first = jobs.run(PROGRAMS["triton"], **own)
    own["TRITON_CACHE_DIR"] = jobs.folder / "kept"
    second, third = jobs.run(**own), jobs.run(**own)
    assert "own manager" in first.output and second.output == first.output
    assert (second.routes("triton"), third.routes("triton")) == (["hit"], [])


@pytest.mark.parametrize(
    "variable, reason",
    [
        ("TRITON_ALWAYS_COMPILE", "caching is turned off"),
        ("TRITON_KERNEL_OVERRIDE", "its code may be overridden"),
        ("TRITON_REPRODUCER_PATH", "$TRITON_REPRODUCER_PATH is set"),
        ("TRITON_KERNEL_DUMP", "$TRITON_KERNEL_DUMP is set"),
    ],
)
def test_a_user_who_asks_for_a_compile_gets_one(jobs, variable, reason):
    done = jobs.run(PROGRAMS["triton"], TRITON_HOME=jobs.folder, **{variable: 1})
    assert done.routes("triton") == [reason]
