"""Other toolkits than the one under test, and the inputs that only nvcc and ar can make."""

import ctypes
import functools
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness.paths import (
    DEPS,
    INSTALLED_TOOLKIT,
    TEST_PROGRAMS,
    TOOLKIT,
    release_of,
    toolkit_includes,
    toolkit_libraries,
    toolkit_library,
)
from harness.processes import output_of

NEWEST = "13.5"
RELEASE = release_of()


def since(major, minor, what):
    """Marks a test that needs something which came with that release."""
    reason = f"{what} came with CUDA {major}.{minor}"
    return pytest.mark.skipif((major, minor) > RELEASE, reason=reason)


needs_device_runtime = pytest.mark.skipif(
    not toolkit_libraries("libcudadevrt.a"), reason="wheels before 12.9 have no libcudadevrt.a"
)
needs_cuda_std = pytest.mark.skipif(
    not any((folder / "cuda/std/cstdint").exists() for folder in toolkit_includes()),
    reason="wheels before 12.3 have no cuda/std",
)
needs_cub = since(12, 5, "a CUB that NVRTC can compile")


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


def nvcc_program():
    if "CUPJ_NVCC" in os.environ:
        return Path(os.environ["CUPJ_NVCC"])
    homes = TOOLKIT, INSTALLED_TOOLKIT, DEPS / "nvcc/nvidia/cu13"
    return _first_present("nvcc", *(home / "bin/nvcc" for home in homes))


def ptxas_program():
    return nvcc_program().with_name("ptxas")


def other_nvcc():
    """The newest. With $CUPJ_NVCC, only that one is tested."""
    if "CUPJ_NVCC" in os.environ:
        return nvcc_program()
    return _first_present("second nvcc", DEPS / "compilers/nvcc-13.5/nvidia/cu13/bin/nvcc")


@functools.cache
def nvcc(source, *options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input.cu").write_text(source)
        output_of(nvcc_program(), "-arch=sm_90", *options, "input.cu", "-o", "output", cwd=folder)
        return Path(folder, "output").read_bytes()


@functools.cache
def _nvcc_release():
    printed = output_of(nvcc_program(), "--version")
    return tuple(map(int, re.search(r"release (\d+)\.(\d+)", printed).groups()))


def compressed_fatbin(cubin):
    """An sm_90 cubin, compressed in the way that every release reads."""
    library = ctypes.CDLL(str(toolkit_library("libnvfatbin.so.*", cuda12())))
    handle, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = (ctypes.c_char_p * 2)(b"-compress=true", b"-compress-all")
    assert library.nvFatbinCreate(ctypes.byref(handle), options, ctypes.c_size_t(2)) == 0
    assert library.nvFatbinAddCubin(handle, cubin, ctypes.c_size_t(len(cubin)), b"90", b"a") == 0
    assert library.nvFatbinSize(handle, ctypes.byref(size)) == 0
    fatbin = ctypes.create_string_buffer(size.value)
    assert library.nvFatbinGet(handle, fatbin) == 0
    library.nvFatbinDestroy(ctypes.byref(handle))
    assert cubin not in fatbin.raw
    return fatbin.raw


def linkable_nvcc(nvrtc, source, *options):
    """nvcc's fatbin or object. If nvcc is of a later release, `nvrtc` makes the code in it."""
    made = nvcc(source, *options)
    if _nvcc_release() <= nvrtc.release:
        return made
    relocatable = bool({"-dc", "-rdc=true"} & set(options))
    fatbin = compressed_fatbin(nvrtc.relocatable(source) if relocatable else nvrtc.cubin(source))
    if "-fatbin" in options:
        return fatbin
    section = "__nv_relfatbin" if relocatable else ".nv_fatbin"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "object.o").write_bytes(made)
        Path(folder, "fatbin").write_bytes(fatbin)
        output_of("objcopy", "--update-section", f"{section}=fatbin", "object.o", cwd=folder)
        return Path(folder, "object.o").read_bytes()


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


def slow_to_fail(folder):
    """Makes `folder` a toolkit that takes 3 seconds to turn out broken."""
    (folder / "lib").mkdir()
    text = "#include <unistd.h>\n__attribute__((constructor)) static void slow(void) { sleep(3); }"
    library = folder / "lib/libnvrtc.so.13"
    output_of("cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-", input=text)
    return folder


def future_nvrtc(folder):
    """Puts tests/programs/future_nvrtc.c into `folder`, on top of our NVRTC. Returns its path."""
    real = nvrtc_of(TOOLKIT).resolve()
    folder.mkdir()
    (folder / "real.so").symlink_to(real)
    for file in real.parent.glob("libnvrtc-builtins.so.*"):
        (folder / file.name).symlink_to(file)
    (folder / "libnvrtc-builtins.so.14.0").symlink_to(file)
    return Path(shutil.copy(TEST_PROGRAMS / "future-nvrtc/libnvrtc.so.14", folder))
