"""What holds for the wheel, the tarball, the RPM and the .deb alike."""

import re
import sys

import pytest

from harness import installed, packages, processes, toolkits
from harness.daemon import Daemon
from harness.frameworks import PROGRAMS, Jobs
from harness.paths import BUILD, DEPS, REPOSITORY
from harness.processes import output_of
from harness.programs import HIT, MISS, Job
from harness.sources import storing

# After a compile has loaded all of cupj, it asks for libraries by their usual names.
JOB = """
import ctypes, runpy, sys
runpy.run_path(sys.argv.pop(1), run_name="__main__")
assert not hasattr(ctypes.CDLL(None), "cJSON_Parse")
print(*(ctypes.CDLL(name).is_the_jobs_own() for name in sys.argv[2:]))
"""


def bundled(prefix):
    return sorted(library.name for library in prefix.glob("lib/cupj/bundled/*"))


@pytest.mark.parametrize("suite", ["test_tls.py", "test_cluster.py"])
def test_the_fleet_cache_has_tls(prefix, suite):
    tests = REPOSITORY / "tests/daemon/fleet" / suite
    environment = processes.clean_environment(CUPJ_BUILD=prefix)
    report = output_of(sys.executable, "-m", "pytest", tests, env=environment, timeout=600)
    assert re.search(r"= \d+ passed in", report), report


def test_its_daemon_turns_no_feature_of_the_toolkit_off(prefix):
    with Daemon(program=[prefix / "bin/cupjd"]) as daemon:
        assert [toolkit["off"] for toolkit in daemon.call("ping", wait=True)["toolkits"]] == [{}]


def test_it_holds_no_path_of_its_builder(prefix):
    ours = [prefix / folder for folder in ("lib/cupj", "lib/systemd", "lib/cmake", "share")]
    for folder in ours if (prefix / "pyvenv.cfg").exists() else [prefix]:
        assert installed.files_that_name(folder, REPOSITORY, BUILD, DEPS) == []
    for unit in prefix.glob("lib/systemd/*/cupjd.service"):
        assert re.search("^ExecStart=(/usr/bin/)?cupjd ", unit.read_text(), re.MULTILINE)


def test_a_program_built_with_pkg_config_runs(prefix, start_daemon, tmp_path):
    daemon = start_daemon(program=[prefix / "bin/cupjd"])
    environment = processes.clean_environment(CUPJ_SOCKET=daemon.socket, LD_LIBRARY_PATH=None)
    program = installed.link_program(prefix, tmp_path)
    assert output_of(program, env=environment) == installed.PROGRAM_PRINTS


def test_it_serves_nvcc(prefix, start_daemon, tmp_path):
    daemon = start_daemon(program=[prefix / "bin/cupjd"])
    job = Job(daemon.socket, tmp_path, launcher=[prefix / "bin/cupj-client"])
    job.write("kernel.cu", storing(7))
    assert [job.compile() for _ in range(2)] == [(MISS, 7), (HIT, 7)]


def test_it_serves_jax(prefix, start_daemon, tmp_path):
    daemon = start_daemon(program=[prefix / "bin/cupjd"])
    with Jobs(tmp_path, daemon.socket, client=prefix / "bin/cupj-client") as jobs:
        assert [jobs.run(PROGRAMS["jax"]).routes("jax") for _ in range(2)] == [["miss"], ["hit"]]


def test_each_bundled_library_has_its_licence(portable):
    others = {"crypto": "openssl", "ssl": "openssl", "hiredis_ssl": "hiredis"}
    names = {re.match(r"lib(\w+)-cupj", library)[1] for library in bundled(portable)}
    assert {"cjson", "crypto", "hiredis_ssl"} <= names
    for name in names - {"sqlite3"}:  # which is in the public domain
        notices = portable.glob(f"share/doc/cupj/bundled/*{others.get(name, name)}*/[LCc]*")
        assert any("copyright" in notice.read_text().lower() for notice in notices), name


def test_a_job_and_cupj_each_keep_their_own_libraries(portable, tmp_path):
    names = [library.replace("-cupj", "") for library in bundled(portable)]
    source = "int is_the_jobs_own(void) { return 42; }"
    for name in names:
        output_of("cc", "-shared", "-xc", "-", "-o", tmp_path / name, input=source)
    example = portable / "share/doc/cupj/examples/nvrtc_program.py"
    job = [sys.executable, "-c", JOB, example, toolkits.nvrtc_of(toolkits.cuda12()), *names]
    with packages.cli_of(portable, tmp_path) as cli:
        cli.variables["LD_LIBRARY_PATH"] = tmp_path
        done = cli.run("run", "--require", "--", *job)
    assert "by the daemon (miss)" in done.stderr
    assert done.stdout.splitlines()[-1].split() == ["42"] * len(names)
