"""Running programs behind the NVRTC preload."""

import json
import re
import sys

from harness import processes, toolkits
from harness.paths import BUILD, CUPJ_CLIENT, REPOSITORY, SANITIZED, TOOLKIT

NVRTC = toolkits.nvrtc_of(TOOLKIT).resolve()
CALLER = REPOSITORY / "tests/programs/nvrtc_calls.py"
PRELOAD = BUILD / "lib/cupj/libcupj-preload.so"


def soname(nvrtc):
    return re.match(r"libnvrtc\.so\.\d+", nvrtc.name)[0]


def sanitizer_variables():
    """A sanitized library needs its runtime loaded first, and Python leaks."""
    if not SANITIZED:
        return {}
    runtime = processes.output_of("cc", "-print-file-name=libasan.so").strip()
    return {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0"}


def preloading(socket, nvrtc=NVRTC, **variables):
    """An environment with the preload but without `run`, in which `nvrtc` is found by name."""
    variables = {**sanitizer_variables(), "CUPJ_SOCKET": socket, "CUPJ_DEBUG": 1, **variables}
    variables["LD_PRELOAD"] = f"{variables.get('LD_PRELOAD', '')} {PRELOAD}"
    return processes.clean_environment(LD_LIBRARY_PATH=nvrtc.parent, **variables)


def caller(programs, library=None):
    """The command that makes NVRTC calls; see its source for what `programs` is."""
    given = programs if isinstance(programs, str) else json.dumps(programs)
    return [sys.executable, CALLER, library or soname(NVRTC), given]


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
    """What each call returned, and where the preload says that each compile went."""
    done = processes.run(*command, env=environment or processes.clean_environment(), **options)
    assert done.returncode == 0, done.stderr
    processes.assert_no_sanitizer_report(done.stderr)
    return json.loads(done.stdout), routes(done.stderr)


def routes(stderr):
    return re.findall(r"^cupj\[\d+\]: .*?: ((?:by|in|again|failed).*)$", stderr, re.MULTILINE)


def build_user(path, *flags):
    """Builds tests/programs/nvrtc_user.c."""
    source = REPOSITORY / "tests/programs/nvrtc_user.c"
    processes.output_of("cc", "-D_GNU_SOURCE", "-fPIC", source, *flags, "-ldl", "-o", path)
    return path


def linked_against(nvrtc):
    return "-DLINKED", nvrtc, f"-Wl,-rpath,{nvrtc.parent}"


def real_answers(programs, nvrtc=NVRTC, **options):
    environment = processes.clean_environment(LD_LIBRARY_PATH=nvrtc.parent, CUDA_CACHE_DISABLE=1)
    return answers(caller(programs, nvrtc), environment, **options)[0]


def run_answers(daemon, programs, nvrtc=NVRTC, flags=(), **options):
    """The same under `cupj-client run`, with the routes."""
    environment = processes.clean_environment(
        CUPJ_SOCKET=daemon.socket,
        CUPJ_DEBUG=1,
        LD_LIBRARY_PATH=nvrtc.parent,
        TMPDIR="/tmp",
        **sanitizer_variables(),
    )
    command = [CUPJ_CLIENT, "run", *flags, "--", *caller(programs, nvrtc)]
    return answers(command, environment, **options)
