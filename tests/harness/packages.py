"""What the tests of the packages share."""

import sys

from harness import preload, processes, toolkits
from harness.cli import Cli
from harness.paths import BUILD, DEPS

OLD_TOOLCHAIN = DEPS / "conda/compiler"
OLD_COMPILER = OLD_TOOLCHAIN / "bin/x86_64-conda-linux-gnu-gcc"
OLD_SYSROOT = OLD_TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot"


def find(pattern):
    [package] = BUILD.glob(pattern)
    return package


def new_environment(folder):
    processes.output_of(sys.executable, "-m", "venv", folder)
    return folder


def pip(environment, *arguments):
    processes.output_of(environment / "bin/pip", *arguments, timeout=600)


def cli_of(prefix, folder, **options):
    """That install's cupj-client, whose private daemon has NVRTC 12.9."""
    cli = Cli(folder, program=prefix / "bin/cupj-client", **options)
    cli.variables |= {"CUPJD_FLAGS": f"--toolkit {toolkits.cuda12().resolve()}", "CUPJ_DEBUG": 1}
    return cli


def assert_serves_a_job(environment, folder):
    """With only that Python environment on PATH, and an NVRTC that no flag names."""
    nvrtc = toolkits.nvrtc_of(toolkits.cuda12())
    programs = [preload.compiling("__global__ void k(int *p) { *p = 7; }")]
    job = ["python", *preload.caller(programs, nvrtc)[1:]]
    with Cli(folder, program="cupj-client") as cli:
        cli.variables |= {"PATH": environment / "bin", "CUPJD_FLAGS": None}
        variables = processes.clean_environment(**cli.variables, CUPJ_DEBUG=1)
        command = ["cupj-client", "run", "--require", "--", *job]
        runs = [preload.answers(command, variables, cwd=folder) for _ in range(2)]
    real = preload.real_answers(programs, nvrtc)
    assert runs == [(real, ["by the daemon (miss)"]), (real, ["by the daemon (memory)"])]
