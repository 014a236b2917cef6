"""Where things are. $CUPJ_BUILD is a build tree or a prefix, and $CUPJ_TOOLKIT a CUDA Toolkit."""

import os
import shutil
from pathlib import Path


def _first_set(*variables, default):
    return Path(next(filter(None, map(os.environ.get, variables)), default)).absolute()


REPOSITORY = Path(__file__).resolve().parents[2]
DEPS = REPOSITORY / ".deps"
BUILD = _first_set("CUPJ_BUILD", default=REPOSITORY / "build")
TOOLKIT = _first_set("CUPJ_TOOLKIT", "CUDA_HOME", "CUDA_PATH", default="/usr/local/cuda")

CUPJD = BUILD / "bin/cupjd"
CUPJ_CLIENT = BUILD / "bin/cupj-client"
TEST_PROGRAMS = BUILD / "tests"
SANITIZED = CUPJD.exists() and b"__asan_init" in CUPJD.read_bytes()


def tool(name):
    """A program that `./dev test` has unpacked, or else the system's."""
    return shutil.which(name, path=DEPS / "bin") or name


def toolkit_library(pattern):
    return min(TOOLKIT.glob(f"lib*/{pattern}"))
