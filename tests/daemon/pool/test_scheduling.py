"""Who gets the one worker next, and who needs none."""

import os
import re
import signal
from contextlib import ExitStack

import pytest

from harness import jobs, processes, users
from harness.jobs import HungJob
from harness.sources import SIMPLE, new_kernel, source


@pytest.fixture
def daemon(start_daemon, tmp_path):
    return start_daemon("--workers", 1, "--cache-dir", tmp_path)


def turn_of_latecomer(daemon, crowd, latecomer):
    """Its place among the builds, when it queues one behind one for each item of `crowd`."""
    with HungJob(daemon) as ahead:
        for connection in crowd:
            connection.send_build(source(new_kernel(), name="crowd.cu"))
        jobs.wait_for_queue(daemon, len(crowd))
        latecomer.send_build(source(new_kernel(), name="latecomer.cu"))
        jobs.wait_for_queue(daemon, len(crowd) + 1)
        ahead.finish()
    for connection in *crowd, latecomer:
        connection.reply().expect("ok")
    return re.findall(r'name="(crowd|latecomer)\.cu"', daemon.log).index("latecomer") + 1


def test_a_connection_with_one_job_does_not_wait_for_anothers_many(daemon):
    with daemon.connect() as greedy, daemon.connect() as modest:
        assert turn_of_latecomer(daemon, [greedy] * 6, modest) <= 2


def test_a_user_with_one_connection_does_not_wait_for_anothers_many(daemon):
    with ExitStack() as opened:
        alice = [opened.enter_context(users.connect_as(users.ALICE, daemon)) for _ in range(6)]
        bob = opened.enter_context(users.connect_as(users.BOB, daemon))
        assert turn_of_latecomer(daemon, alice, bob) <= 2


def test_hits_do_not_wait_behind_compiles_even_on_the_same_connection(daemon):
    daemon.build(SIMPLE)
    daemon.restart()
    with HungJob(daemon) as job:
        job.connection.send_build(new_kernel())
        assert [job.connection.build(SIMPLE)["cache"] for _ in range(2)] == ["disk", "memory"]


def test_a_running_job_that_nobody_waits_for_is_ended(daemon):
    with HungJob(daemon) as job:
        job.abandon()
    processes.wait_until(lambda: not processes.is_running(job.worker), "the worker has gone")
    assert daemon.attempt(SIMPLE).code == "ok"
    assert daemon.stats()["worker_deaths"] == 0


def test_a_queued_job_that_nobody_waits_for_never_runs(daemon):
    with HungJob(daemon) as job:
        with daemon.connect() as impatient:
            impatient.send_build(SIMPLE)
            jobs.wait_for_queue(daemon, 1)
        jobs.wait_for_queue(daemon, 0)
        job.finish()
    assert daemon.stats()["compiles"] == 1


def test_a_job_goes_on_while_anyone_still_waits_for_it(daemon):
    with HungJob(daemon) as job, daemon.connect() as first, daemon.connect() as second:
        for connection in first, second:
            connection.send_build(SIMPLE)
            connection.call("ping")
        jobs.wait_for_queue(daemon, 1)
        first.close()
        job.finish()
        assert second.reply().code == "ok"
    assert daemon.stats()["compiles"] == 2


def test_jobs_that_waited_for_their_clients_go_on_one_at_a_time(daemon, tmp_path):
    with ExitStack() as opened:
        slow = [opened.enter_context(daemon.connect()) for _ in range(6)]
        for connection in slow:
            text = '#if __has_include("late.h")\n#endif' + new_kernel()
            connection.send_build(text, files=True, cwd=str(tmp_path))
        asks = [connection.receive() for connection in slow]
        jobs.wait_for_workers(daemon, parked=6, idle=1)
        workers = jobs.worker_pids(daemon)
        for pid in workers:
            os.kill(pid, signal.SIGSTOP)
        for connection, ask in zip(slow, asks, strict=True):
            connection.answer(ask)
        jobs.wait_for_workers(daemon, parked=0)
        stats = daemon.stats()
        for pid in workers:
            os.kill(pid, signal.SIGCONT)
        assert (stats["workers"]["busy"], stats["queue"]) == (1, 5)
        assert [connection.reply().code for connection in slow] == ["ok"] * 6
