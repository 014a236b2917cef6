"""Other toolkits than the one under test, and the inputs that only nvcc and ar can make."""

import functools
import tempfile
from pathlib import Path

import pytest

from harness.paths import DEPS, TOOLKIT, toolkit_library
from harness.processes import output_of


def _first_present(what, *paths):
    for path in paths:
        if path.exists():
            return path
    pytest.skip(f"no {what}; ./dev test fetches it")


def cuda12():
    return _first_present("CUDA 12", DEPS / "cuda12")


def without(library, folder):
    """Makes `folder` a toolkit of links to ours, but for the files that start with `library`."""
    (folder / "lib").mkdir(parents=True)
    (folder / "include").symlink_to(TOOLKIT / "include")
    for path in toolkit_library("libnvrtc.so.*").parent.iterdir():
        if not path.name.startswith(library):
            (folder / "lib" / path.name).symlink_to(path)
    return folder


def with_nvfatbin(folder):
    wheel = DEPS / "nvfatbin/nvidia/cu13/lib/libnvfatbin.so.13"
    library = _first_present("nvFatbin", *sorted(TOOLKIT.glob("lib*/libnvfatbin.so.*")), wheel)
    (without("libnvfatbin", folder) / "lib" / library.name).symlink_to(library)
    return folder


@functools.cache
def nvcc(source, *options):
    program = _first_present("nvcc", TOOLKIT / "bin/nvcc", DEPS / "nvcc/nvidia/cu13/bin/nvcc")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input.cu").write_text(source)
        output_of(program, "-arch=sm_90", *options, "input.cu", "-o", "output", cwd=folder)
        return Path(folder, "output").read_bytes()


def archive(member):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "member.o").write_bytes(member)
        output_of("ar", "rcs", "library.a", "member.o", cwd=folder)
        return Path(folder, "library.a").read_bytes()


def with_own_headers(folder):
    """Makes `folder` a toolkit of links to our libraries, with an empty include folder."""
    without("nothing", folder)
    (folder / "include").unlink()
    (folder / "include").mkdir()
    (folder / "include/cuda_fp16.h").touch()
    return folder
