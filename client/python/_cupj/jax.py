"""JAX's executables. The hook is where JAX has missed in its own cache, or has none."""

from __future__ import annotations

import io
import os
import sys
from typing import Any

from . import machine
from .actions import Action, Declined, Outputs
from .hooks import Call, around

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


@around("jax", "jax._src.compiler", "_compile_and_write_cache")
def module(call: Call) -> Any:
    from jax._src.compilation_cache import compress_executable, decompress_executable

    check(call)
    backend = call["backend"]
    key = (
        call["cache_key"],
        target(backend),
        machine.python(),
        machine.packages("jax", "nvidia"),
        machine.variables(VARIABLES),
    )

    def load(outputs: Outputs) -> Any:
        code = decompress_executable(outputs["executable"])
        devices, options = call["executable_devices"], call["compile_options"]
        return backend.deserialize_executable(code, devices, options)

    with Action("jax", call["module_name"], key, lease=True) as action:
        if (executable := action.find(load)) is not None:
            return executable
        action.store({"executable": compress_executable(call().serialize())})
    return call()
