"""A Python starts under the preload as it does without, and learns what is served."""

import shutil
import sys

import pytest

from harness import processes
from harness.cli import Cli
from harness.frameworks import PROGRAMS, PYTHON
from harness.paths import BUILD, DEPS

SHOW = """
import sys
print(sorted(sys.modules), sys.builtin_module_names, sys.path, sys.modules.get("sitecustomize"))
"""
UNTESTED = DEPS / "overlays/untested"


def with_and_without(cli, *command):
    environment = processes.clean_environment(**cli.variables)
    plain = processes.run(*command, env=environment, cwd=cli.folder)
    done = cli.run("run", "--", *command)
    return (done.stdout, done.stderr), (plain.stdout, plain.stderr)


@pytest.mark.parametrize("flags", [[], ["-I"], ["-E"], ["-S"]])
@pytest.mark.parametrize("own", [None, "print('own')", "1 / 0", "import absent"])
def test_it_has_the_same_modules_and_runs_the_users_sitecustomize(cli, own, flags):
    if own:
        cli.write("site/sitecustomize.py", own)
    cli.variables["PYTHONPATH"] = cli.folder / "site"
    ours, plain = with_and_without(cli, sys.executable, *flags, "-c", SHOW)
    if "-S" in flags:
        ours = ours[0].replace("'sitecustomize', ", ""), ours[1]
    assert ours == plain


def test_an_isolated_python_is_served(cli):
    cli.variables["JAX_PLATFORMS"] = "cpu"
    done = cli.run("run", "--summary", "--", PYTHON, "-I", "-c", PROGRAMS["jax"])
    assert "summary: jax: 0 served, which saved 0.00 s; 1 run" in done.stderr
    assert not list(BUILD.glob("lib/cupj/python/**/__pycache__"))


def test_an_untested_release_is_left_alone_and_named(jobs):
    done = jobs.run(PROGRAMS["jax"], PYTHONPATH=UNTESTED)
    assert done.output == "[0 2 4 6]\n"
    assert "summary: jax: 1 not kept (the first: JAX 0.9.2 is not served, as cupj" in done.errors


def test_doctor_says_which_frameworks_are_served(cli):
    cli.variables.update(PATH=f"{DEPS}/frameworks/bin:/usr/bin", PYTHONPATH=UNTESTED)
    findings = " ".join(cli.run("doctor").stdout.split())
    assert "ok python Triton 3.9.0 is served" in findings
    assert "ok python PyTorch 2.16.0 is served" in findings
    assert "note python JAX 0.9.2 is not served" in findings


@pytest.mark.parametrize(
    "file", ["libcupj.so.1", "cupj/python/boot.py", "cupj/python/_cupj/machine.py"]
)
def test_a_damaged_installation_leaves_the_job_as_it_is(daemon, tmp_path, file):
    for part in "bin", "lib":
        shutil.copytree(BUILD / part, tmp_path / part)
    (tmp_path / "lib" / file).write_text("1 / 0")
    with Cli(tmp_path, daemon.socket, program=tmp_path / "bin/cupj-client") as cli:
        cli.variables["JAX_PLATFORMS"] = "cpu"
        assert cli.run("run", "--", PYTHON, "-c", PROGRAMS["jax"]).stdout == "[0 2 4 6]\n"
