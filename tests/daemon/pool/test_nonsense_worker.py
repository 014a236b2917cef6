"""The daemon trusts nothing that a worker sends. tests/programs/nonsense_worker.c is the mock."""

import shutil

import pytest

from harness import jobs, processes
from harness.paths import CUPJD, TEST_PROGRAMS
from harness.sources import SIMPLE, source


@pytest.fixture
def daemon(start_daemon, tmp_path):
    for folder in "bin", "lib/cupj":
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(CUPJD, tmp_path / "bin")
    shutil.copy(TEST_PROGRAMS / "nonsense_worker", tmp_path / "lib/cupj/cupj-worker")
    return start_daemon("--cache-dir", tmp_path, program=[tmp_path / "bin/cupjd"])


def send(connection, name):
    connection.send_build(source(SIMPLE, name=name), arch=None, exact=True, files=True)


@pytest.mark.parametrize(
    "nonsense",
    [
        *("no start", "second start", "unknown frame", "empty ask", "endless path", "two asks"),
        *("garbage", "false pch", "extra name"),
    ],
)
def test_a_worker_that_sends_nonsense_is_ended_and_nothing_of_it_is_kept(daemon, nonsense):
    with daemon.connect() as connection:
        send(connection, nonsense)
        while "ask" in (message := connection.receive()):
            pass
        assert "nonsense" in message.expect("worker_died").explanation
        processes.wait_until(
            lambda: len(jobs.worker_pids(daemon)) == daemon.stats()["workers"]["idle"], "it is gone"
        )
        assert daemon.stats()["memory"]["entries"] == 0
        send(connection, "sense")
        assert connection.reply().code == "ok"


def test_sigterm_while_a_result_is_hashed_and_its_client_leaves_still_stores_it(daemon):
    def is_delivered():
        stats = daemon.stats()
        return stats["compiles"] and not stats["workers"]["busy"]

    with daemon.connect() as connection:
        send(connection, "large result")
        processes.wait_until(is_delivered, "the worker has delivered")
    daemon.restart()
    processes.wait_until(lambda: daemon.stats()["disk"]["entries"] == 1, "the cache is open")
