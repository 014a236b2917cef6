"""Installing with pip."""

import sys

import pytest

from harness import packages
from harness.paths import REPOSITORY
from harness.processes import output_of


def test_the_wheel_is_for_any_python_on_manylinux_2_28():
    wheel = packages.find("cupj-*-py3-none-manylinux_2_28_x86_64.whl")
    report = " ".join(output_of(sys.executable, "-m", "auditwheel", "show", wheel).split())
    minor = report.partition('consistent with the following platform tag: "manylinux_2_')[2]
    assert int(minor.split("_")[0]) <= 28


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_native_programs_that_serve_a_job_and_removes_them_all(source, tmp_path):
    environment = packages.new_environment(tmp_path / "environment")

    def contents():
        return {path for path in environment.rglob("*") if "site-packages/pip" not in str(path)}

    before = contents()
    what = packages.find("cupj-*.whl") if source == "wheel" else f"git+file://{REPOSITORY}"
    packages.pip(environment, "install", what)
    for program in "cupj-client", "cupjd":
        assert (environment / "bin" / program).read_bytes().startswith(b"\x7fELF")
    packages.assert_serves_a_job(environment, tmp_path)
    packages.pip(environment, "uninstall", "--yes", "cupj")
    # pip keeps empty folders that any package may use, such as share/man.
    assert [path for path in contents() - before if path.is_file() or "cupj" in path.name] == []
