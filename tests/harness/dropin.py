"""Running programs behind the NVRTC drop-in."""

import json
import re
import sys

from harness import processes
from harness.paths import BUILD, REPOSITORY, SANITIZED, toolkit_library

NVRTC = toolkit_library("libnvrtc.so.13").resolve()
CALLER = REPOSITORY / "tests/programs/nvrtc_calls.py"


def sanitizer_variables():
    """A sanitized library needs its runtime loaded first, and Python leaks."""
    if not SANITIZED:
        return {}
    runtime = processes.output_of("cc", "-print-file-name=libasan.so").strip()
    return {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}


def preloading(socket, nvrtc=NVRTC, **variables):
    """The environment that the manual gives for use without `cupj-client run`."""
    major = re.search(r"\.so\.(\d+)", nvrtc.name)[1]
    variables = {**sanitizer_variables(), **variables}
    preloads = [variables.pop("LD_PRELOAD", ""), str(BUILD / f"lib/cupj/libnvrtc.so.{major}")]
    variables = {"CUPJ_SOCKET": socket, "CUPJ_NVRTC": nvrtc, "CUPJ_DEBUG": 1, **variables}
    return processes.clean_environment(LD_PRELOAD=" ".join(preloads), **variables)


def caller(programs, library="libnvrtc.so.13"):
    """The command that makes NVRTC calls; see its source for what `programs` is."""
    return [sys.executable, CALLER, library, json.dumps(programs)]


def compiling(source, *options, name="a.cu", headers=None, names=()):
    """The calls of a usual compile."""
    return [
        ["create", source, name, headers or {}],
        *(["add_name", each] for each in names),
        ["compile", ["-arch=sm_90", *options]],
        ["outputs"],
        *(["lowered", each] for each in names),
    ]


def answers(command, environment=None, **options):
    """What each call returned, and where the drop-in says that each compile went."""
    done = processes.run(*command, env=environment or processes.clean_environment(), **options)
    assert done.returncode == 0, done.stderr
    processes.assert_no_sanitizer_report(done.stderr)
    return json.loads(done.stdout), routes(done.stderr)


def routes(stderr):
    return re.findall(r"^cupj\[\d+\]: .*?: ((?:by|in|again|failed).*)$", stderr, re.MULTILINE)


def real_answers(programs, nvrtc=NVRTC, **options):
    environment = processes.clean_environment(LD_LIBRARY_PATH=nvrtc.parent, CUDA_CACHE_DISABLE=1)
    return answers(caller(programs, nvrtc), environment, **options)[0]
