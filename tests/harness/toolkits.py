"""Other toolkits than the one under test, and the inputs that only nvcc and ar can make."""

import functools
import shutil
import tempfile
from pathlib import Path

import pytest

from harness.paths import (
    DEPS,
    INSTALLED_TOOLKIT,
    TOOLKIT,
    release_of,
    toolkit_includes,
    toolkit_libraries,
    toolkit_library,
)
from harness.processes import output_of

NEWEST = "13.5"


def _first_present(what, *paths):
    for path in paths:
        if path.exists():
            return path
    pytest.skip(f"no {what}; ./dev test fetches it")


def release(name):
    """The folder with the wheels of a minor release, such as "12.1"."""
    return _first_present(f"CUDA {name}", DEPS / "releases" / name)


def nvrtc_of(toolkit):
    return toolkit_library("libnvrtc.so.1?", toolkit)


def cuda12():
    return release("12.9")


def _link_libraries(left_out, folder, toolkit):
    (folder / "lib").mkdir(parents=True)
    for name, path in {path.name: path for path in toolkit_libraries("lib*", toolkit)}.items():
        if not name.startswith(left_out):
            (folder / "lib" / name).symlink_to(path)


def without(library, folder, toolkit=TOOLKIT):
    """Makes `folder` a toolkit of links to ours, but for the files that start with `library`."""
    _link_libraries(library, folder, toolkit)
    first, *others = [path for path in toolkit_includes(toolkit) if path.name == "include"]
    if others:  # CUDA 12's wheels have a folder for each package
        for include in *others, first:
            shutil.copytree(include, folder / "include", dirs_exist_ok=True)
    else:
        (folder / "include").symlink_to(first)
    return folder


def with_nvfatbin(folder):
    """Makes `folder` our toolkit, with the nvFatbin of its release if it was installed without."""
    wheels = DEPS / "releases" / "{}.{}".format(*release_of())
    found = toolkit_libraries("libnvfatbin.so.*") + toolkit_libraries("libnvfatbin.so.*", wheels)
    if not found:
        pytest.skip("no nvFatbin, which came with CUDA 12.4")
    (without("libnvfatbin", folder) / "lib" / found[0].name).symlink_to(found[0])
    return folder


@functools.cache
def nvcc(source, *options):
    homes = TOOLKIT, INSTALLED_TOOLKIT, DEPS / "nvcc/nvidia/cu13"
    program = _first_present("nvcc", *(home / "bin/nvcc" for home in homes))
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
    _link_libraries("nothing", folder, TOOLKIT)
    (folder / "include").mkdir()
    (folder / "include/cuda_fp16.h").touch()
    return folder
