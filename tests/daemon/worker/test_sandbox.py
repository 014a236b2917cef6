"""A compile worker can compute, and nothing else."""

from pathlib import Path

import pytest

from harness import jobs, processes
from harness.paths import TEST_PROGRAMS
from harness.sources import SIMPLE

ATTEMPTS = ["read", "write", "stat", "socket", "fork", "exec", "signal", "thread-signal", "trace"]
ATTEMPTS += ["memory-file"]
HARMLESS = {"new-advice": "allowed"}


def verdicts(mode, tmp_path):
    (tmp_path / "file").touch()
    output = processes.output_of(TEST_PROGRAMS / "sandbox_probe", mode, tmp_path / "file")
    return dict(line.split() for line in output.splitlines())


def test_every_attempt_succeeds_outside_the_sandbox(tmp_path):
    assert verdicts("free", tmp_path) == dict.fromkeys(ATTEMPTS, "allowed") | HARMLESS


@pytest.mark.parametrize("mode", ["stranger", "compiler", "gpu"])
@pytest.mark.parametrize("walls", ["", "-without-landlock"])
def test_the_sandbox_refuses_files_sockets_programs_and_other_processes(mode, walls, tmp_path):
    assert verdicts(mode + walls, tmp_path) == dict.fromkeys(ATTEMPTS, "refused") | HARMLESS


def test_a_worker_is_under_seccomp_and_has_none_of_the_daemons_files_or_secrets(start_daemon):
    daemon = start_daemon(environment={"PASSWORD": "swordfish"})
    daemon.build(SIMPLE)
    worker = jobs.spare_pid(daemon)
    assert jobs.seccomp_filters(worker) == jobs.seccomp_filters(daemon.pid) + 1
    assert b"swordfish" not in Path(f"/proc/{worker}/environ").read_bytes()
    files = processes.open_files(worker)
    assert [
        file for file in files if not file.startswith(("socket:", "/memfd:", "/dev/null"))
    ] == []
