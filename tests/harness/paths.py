"""Where things are.

$CUPJ_BUILD is a build tree or a prefix. $CUPJ_TOOLKIT is an installed CUDA Toolkit, or a folder
that pip has put NVIDIA's wheels in.
"""

import os
import shutil
from pathlib import Path


def _first_set(*variables, default):
    return Path(next(filter(None, map(os.environ.get, variables)), default)).absolute()


REPOSITORY = Path(__file__).resolve().parents[2]
DEPS = REPOSITORY / ".deps"
BUILD = _first_set("CUPJ_BUILD", default=REPOSITORY / "build")
INSTALLED_TOOLKIT = _first_set("CUDA_HOME", "CUDA_PATH", default="/usr/local/cuda")
TOOLKIT = _first_set("CUPJ_TOOLKIT", default=INSTALLED_TOOLKIT)

CUPJD = BUILD / "bin/cupjd"
CUPJ_CLIENT = BUILD / "bin/cupj-client"
TEST_PROGRAMS = BUILD / "tests"
SANITIZED = CUPJD.exists() and b"__asan_init" in CUPJD.read_bytes()


def tool(name):
    """A program that `./dev test` has unpacked, or else the system's."""
    return shutil.which(name, path=DEPS / "bin") or name


def toolkit_libraries(pattern, toolkit=TOOLKIT):
    return sorted([*toolkit.glob(f"lib*/{pattern}"), *toolkit.glob(f"nvidia/*/lib/{pattern}")])


def toolkit_library(pattern, toolkit=TOOLKIT):
    return min(toolkit_libraries(pattern, toolkit))


def toolkit_includes(toolkit=TOOLKIT):
    """The folders that plain NVRTC needs as -I to find what cupj finds. The first has cuda.h."""
    wheels = [f"nvidia/{wheel}/include" for wheel in ("cuda_runtime", "cuda_cccl", "cuda_nvcc")]
    patterns = ["include", "include/cccl", "nvidia/cu1?/include", "nvidia/cu1?/include/cccl"]
    return [folder for pattern in patterns + wheels for folder in toolkit.resolve().glob(pattern)]


def release_of(toolkit=TOOLKIT):
    """Such as (12, 8)."""
    builtins = toolkit_library("libnvrtc-builtins.so.*.*", toolkit)
    return tuple(map(int, builtins.name.split(".")[2:4]))
