"""JAX's executables. The hook is where JAX has missed in its own cache, or has none."""

from __future__ import annotations

import copy
import functools
import inspect
import io
import os
import sys
import threading
import time
from types import SimpleNamespace
from typing import Any

from . import machine
from .actions import Action, Declined, Outputs
from .hooks import Call, around, patch

# XLA and NVIDIA's libraries read these. JAX's key has $XLA_FLAGS.
VARIABLES = ("NVIDIA_TF32_", "TF_XLA_", "TF_DETERMINISTIC", "TF_CUDNN_", "CUDNN_", "MOSAIC_GPU_")
GPU_LIBRARIES = ("cuda_driver", "cuda_runtime", "cudnn", "cublas")


def check_flags(options: Any) -> None:
    """Flags may ask for dumps, or name files whose contents are in no key."""
    flags = [flag.partition("=")[::2] for flag in os.environ.get("XLA_FLAGS", "").split()]
    for name, value in [*flags, *options.env_option_overrides]:
        paths = [] if name.endswith("cuda_data_dir") else [name, value]
        if "dump" in name or any(isinstance(p, str) and os.path.exists(p) for p in paths):
            raise Declined(f"XLA is given {name}")


def has_custom_partitioning(module: Any) -> bool:
    partitioning = sys.modules.get("jax._src.custom_partitioning")
    if not partitioning or not partitioning._sharding_callbacks:
        return False
    code = io.BytesIO()
    module.operation.write_bytecode(file=code)
    return b"CustomSPMDPartitioning" in code.getvalue()


def check(call: Call) -> None:
    from jax._src import config

    options = call["compile_options"]
    if config.compilation_cache_max_size.value == 0:
        raise Declined("caching is turned off")
    if call["backend"].platform not in ("gpu", "cpu"):
        raise Declined(f"it is for a {call['backend'].platform}")
    # They tune it together, so each that compiles would wait for each that does not.
    if len({device.process_index for device in call["executable_devices"]}) > 1:
        raise Declined("it spans several processes")
    if call["host_callbacks"] or has_custom_partitioning(call["computation"]):
        raise Declined("it calls back into Python")
    if config.enable_pgle.value or options.executable_build_options.fdo_profile:
        raise Declined("it is compiled with a profile")
    check_flags(options)


def target(backend: Any) -> object:
    from jax._src.lib import cuda_versions

    if backend.platform == "cpu":
        return machine.cpu(), len(os.sched_getaffinity(0))
    return machine.gpus(), [getattr(cuda_versions, f"{n}_get_version")() for n in GPU_LIBRARIES]


def jaxs_key(call: Call) -> str:
    """In JAX 0.10 it has the path of the user's cache."""
    import numpy
    from jax._src.compiler import _get_cache_key

    options = call["compile_options"]
    if not options.executable_build_options.debug_options.xla_gpu_per_fusion_autotune_cache_dir:
        return str(call["cache_key"])
    options = copy.deepcopy(options)
    options.executable_build_options.debug_options.xla_gpu_per_fusion_autotune_cache_dir = ""
    devices = numpy.array(list(call["executable_devices"]))
    if not (key := _get_cache_key(options, call["backend"], call["computation"], devices)):
        raise Declined("JAX gives it no key")
    return str(key)


class Originals:
    """XLA loses a loaded CPU executable's code if it serialises it again. So these are the bytes
    that each came from, by its id() and fingerprint, since it takes no weak reference."""

    PRUNE_BYTES = 1 << 20

    def __init__(self) -> None:
        from jax._src.lib import xla_client

        self.packed: dict[tuple[int, bytes], bytes] = {}
        self.added = 0
        self.lock = threading.Lock()
        patch(xla_client, "jax", "LoadedExecutable.serialize", self.serialise)
        patch(xla_client, "jax", "Client.serialize_executable", self.serialise)

    def add(self, backend: Any, executable: Any, packed: bytes) -> None:
        with self.lock:
            self.packed[id(executable), executable.fingerprint] = packed
            self.added += len(packed)
            if self.added > self.PRUNE_BYTES:
                living = {id(each) for each in backend.live_executables()}
                self.packed = {key: each for key, each in self.packed.items() if key[0] in living}
                self.added = 0

    def serialise(self, call: Call) -> Any:
        from jax._src.compilation_cache import decompress_executable

        executable = call.arguments[-1]
        packed = self.packed.get((id(executable), executable.fingerprint))
        return decompress_executable(packed) if packed else call()


originals = functools.cache(Originals)


def fill_own_cache(call: Call, code: bytes, seconds: float) -> None:
    """JAX applies the user's rules for what is worth keeping."""
    from jax._src.compiler import _cache_write

    executable = SimpleNamespace(serialize=lambda: code)
    given = {**call.by_name, "compile_time_secs": seconds, "executable": executable}
    _cache_write(**{name: given[name] for name in inspect.signature(_cache_write).parameters})


@around("jax", "jax._src.compiler", "_compile_and_write_cache")
def module(call: Call) -> Any:
    from jax._src.compilation_cache import compress_executable, decompress_executable

    check(call)
    backend = call["backend"]
    software = machine.python(), machine.packages("jax", "nvidia"), machine.variables(VARIABLES)
    key = jaxs_key(call), target(backend), software

    def load(outputs: Outputs) -> Any:
        code = decompress_executable(outputs["executable"])
        devices, options = call["executable_devices"], call["compile_options"]
        executable = backend.deserialize_executable(code, devices, options)
        if backend.platform == "cpu":
            originals().add(backend, executable, outputs["executable"])
        fill_own_cache(call, code, float(outputs["seconds"]))
        return executable

    with Action("jax", call["module_name"], key, lease=True) as action:
        if (executable := action.find(load)) is not None:
            return executable
        start, executable = time.monotonic(), call()
        seconds = b"%f" % (time.monotonic() - start)
        action.store(
            {"executable": compress_executable(executable.serialize()), "seconds": seconds}
        )
    return executable
