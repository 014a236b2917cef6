"""One bad job costs one reply, and a process may die at any moment."""

import os
import random
import signal
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from harness import jobs, processes, toolkits
from harness.jobs import HungJob
from harness.programs import Job, Run, signal_group
from harness.sources import (
    BULK,
    SIMPLE,
    holds,
    kernel,
    new_kernel,
    ptx_holding,
    stored_number,
    storing,
)

# Each macro doubles the one before, and the preprocessor keeps it all.
MEMORY_BOMB = kernel(
    "M40",
    before="#define M0 *x += 1;\n" + "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(40)),
)


@pytest.mark.parametrize("cause", [signal.SIGKILL, signal.SIGTERM], ids=lambda cause: cause.name)
def test_a_killed_worker_fails_only_its_own_job_and_the_failure_is_not_cached(start_daemon, cause):
    daemon = start_daemon("--workers", 1)
    with HungJob(daemon) as job, daemon.connect() as next_in_line:
        next_in_line.send_build(SIMPLE)
        jobs.wait_for_queue(daemon, 1)
        os.kill(job.worker, cause)
        with suppress(ProcessLookupError):
            job.resume()
        assert f"signal {cause:d}" in job.reply().expect("worker_died").explanation
        assert next_in_line.reply().code == "ok"
    assert daemon.build(job.input, **job.fields)["cache"] == "miss"
    assert daemon.stats()["worker_deaths"] == 1


def test_a_hung_worker_is_ended_at_job_timeout_and_fails_only_its_own_job(start_daemon):
    daemon = start_daemon("--workers", 1, "--job-timeout", 2)
    with HungJob(daemon) as job:
        assert daemon.attempt(SIMPLE).code == "ok"
        assert "job_timeout" in job.reply().expect("timeout").explanation
    assert not processes.is_running(job.worker)
    assert daemon.build(job.input, **job.fields)["cache"] == "miss"


def test_a_job_past_job_memory_fails_alone(start_daemon):
    daemon = start_daemon("--workers", 2, "--job-memory", "300M")
    with daemon.connect() as greedy:
        greedy.send_build(MEMORY_BOMB)
        assert daemon.attempt(SIMPLE).code == "ok"
        assert "job_memory" in greedy.reply().expect("worker_died").explanation
    assert daemon.attempt(new_kernel()).code == "ok"


def has_huge_pages():
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    is_allowed = "THP_enabled:\t1" in Path("/proc/self/status").read_text()
    return is_allowed and setting.exists() and "[never]" not in setting.read_text()


@pytest.mark.skipif(not has_huge_pages(), reason="no huge pages")
def test_a_busy_toolkit_copies_its_code_and_job_memory_does_not_count_that(start_daemon):
    daemon = start_daemon("--job-memory", "200M")

    def code_in_file():
        lines = Path(f"/proc/{jobs.fork_server_pid(daemon)}/maps").read_text().splitlines()
        spans = [
            line.split()[0].split("-") for line in lines if "libnvrtc" in line and " r-x" in line
        ]
        return sum(int(end, 16) - int(start, 16) for start, end in spans)

    daemon.build(new_kernel())
    at_first = code_in_file()
    for _ in range(4):
        daemon.build(new_kernel())
    processes.wait_until(lambda: code_in_file() < at_first / 4, "the code is copied")
    for number in range(3):
        assert stored_number(daemon.build(storing(number, before=BULK), emit="ptx").ptx) == number


def test_a_worker_that_dies_while_idle_costs_nothing(start_daemon):
    daemon = start_daemon()
    daemon.build(SIMPLE)
    worker = jobs.spare_pid(daemon)
    os.kill(worker, signal.SIGKILL)
    assert daemon.attempt(new_kernel()).code == "ok"


def test_a_killed_fork_server_is_replaced_and_its_jobs_run_again(start_daemon):
    daemon = start_daemon("--workers", 1)
    with HungJob(daemon) as job, daemon.connect() as next_in_line:
        next_in_line.send_build(SIMPLE)
        jobs.wait_for_queue(daemon, 1)
        os.kill(jobs.fork_server_pid(daemon), signal.SIGKILL)
        assert (job.reply().code, next_in_line.reply().code) == ("ok", "ok")
    processes.wait_until(lambda: not processes.is_running(job.worker), "the worker has gone")
    assert daemon.attempt(new_kernel()).code == "ok"


def test_a_fork_server_that_stands_still_is_replaced(start_daemon):
    daemon = start_daemon()
    server = jobs.fork_server_pid(daemon)
    os.kill(server, signal.SIGSTOP)
    assert daemon.attempt(SIMPLE).code == "ok"
    assert "did not answer" in daemon.log and not processes.is_running(server)


def test_a_build_that_comes_as_its_fork_server_dies_is_served(start_daemon):
    daemon = start_daemon()
    server = jobs.fork_server_pid(daemon)
    with daemon.connect() as connection:
        connection.call("ping")
        os.kill(daemon.pid, signal.SIGSTOP)
        connection.send_build(SIMPLE)
        os.kill(server, signal.SIGKILL)
        processes.wait_until(lambda: not processes.is_running(server), "it has died")
        os.kill(daemon.pid, signal.SIGCONT)
        assert connection.reply().code == "ok"


def test_a_malformed_line_during_a_drain_is_just_a_bad_request(start_daemon):
    daemon = start_daemon()
    with HungJob(daemon) as job:
        daemon.process.terminate()
        processes.wait_until(lambda: not daemon.socket.exists(), "the daemon stops listening")
        for line in b"nonsense\n", b'{"op":"build"}\n':
            job.connection.send_bytes(line)
            assert "stopping" not in job.connection.receive().expect("bad_request")
        job.finish()
        assert daemon.process.wait(processes.PATIENCE_SECONDS) == 0


def test_sigterm_finishes_running_and_queued_builds_and_refuses_new_ones(start_daemon):
    daemon = start_daemon("--workers", 1)
    with HungJob(daemon) as job, daemon.connect() as queued:
        queued.send_build(SIMPLE)
        jobs.wait_for_queue(daemon, 1)
        daemon.process.terminate()
        processes.wait_until(lambda: not daemon.socket.exists(), "the daemon stops listening")
        assert queued.build(new_kernel()).expect("unavailable")["stopping"]
        job.finish()
        assert queued.reply().code == "ok"
        assert daemon.process.wait(processes.PATIENCE_SECONDS) == 0


def test_a_second_sigterm_cancels_the_builds(start_daemon):
    daemon = start_daemon()
    with HungJob(daemon) as job:
        daemon.process.terminate()
        processes.wait_until(lambda: not daemon.socket.exists(), "the daemon stops listening")
        daemon.stop()
        assert job.connection.receive() is None
    processes.wait_until(lambda: not processes.is_running(job.worker), "the worker has gone")


@pytest.mark.parametrize("signals", [1, 2])
def test_a_stop_at_any_moment_of_a_programs_large_result_is_clean(start_daemon, signals):
    daemon = start_daemon()
    done = {"paths": b"", "stamps": b"", "outputs": {"code": random.Random(1).randbytes(40 << 20)}}
    for delay in 0, 0.003, 0.01, 0.03:
        with daemon.connect() as connection:
            connection.send("program", program="nvcc", command=b"", source=b"")
            connection.report(connection.receive(), "done", **done)
            time.sleep(delay)
        if signals == 2:
            daemon.drain()
        daemon.restart()  # which checks the exit status and the sanitizers


def test_kills_at_random_moments_of_ptxas_leave_no_wrong_cubin(start_daemon, tmp_path):
    chance, daemon = random.Random(1), start_daemon("--cache-dir", tmp_path / "cache")
    job, cubin = Job(daemon.socket, tmp_path), tmp_path / "k.cubin"

    def start(number):
        cubin.unlink(missing_ok=True)
        job.write("k.ptx", ptx_holding(number))
        return job.start(toolkits.ptxas_program(), "-arch=sm_90", "k.ptx", "-o", cubin)

    for number in chance.choices(range(30), k=60):
        process = start(number)
        time.sleep(0.08 * chance.random() ** 2)
        if chance.random() < 0.2:
            daemon.kill()
            assert Run.of(process).status == 0 and holds(cubin.read_bytes(), number)
            daemon.start()
        else:
            signal_group(process)
            process.communicate()
    for number in range(30):
        assert Run.of(start(number)).status == 0 and holds(cubin.read_bytes(), number)


def processes_in(folder):
    """A daemon's children keep its current folder, even as orphans."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink() == folder:
                found.append(int(process.name))
    return found


def test_kills_at_random_moments_leave_no_wrong_image_orphan_or_damage(start_daemon, tmp_path):
    chance = random.Random(1)
    toolkit = toolkits.with_own_headers(tmp_path / "toolkit")
    daemon = start_daemon("--cache-dir", tmp_path, toolkits=[toolkit])
    assert len(processes_in(daemon.folder)) > 1
    (tmp_path / "kernel.cu").write_text(storing("VALUE + OFFSET", before='#include "value.h"'))
    image = tmp_path / "image"

    def start_build(value, offset):
        image.unlink(missing_ok=True)
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        return jobs.running_client(daemon, tmp_path, "kernel.cu", f"-DOFFSET={offset}", "-o", image)

    def timed_whole_build(value, offset):
        began = time.monotonic()
        with start_build(value, offset) as client:
            assert client.wait(processes.PATIENCE_SECONDS) == 0
        assert stored_number(image.read_text()) == value + offset
        return time.monotonic() - began

    builds = [(value, offset) for value in range(4) for offset in range(0, 80, 10)]
    miss_seconds = timed_whole_build(*builds[0])
    for _ in range(100):
        value, offset = chance.choice(builds)
        with start_build(value, offset) as client:
            time.sleep(1.5 * miss_seconds * chance.random() ** 2)
            if chance.random() < 0.15:
                daemon.kill()
                client.wait(processes.PATIENCE_SECONDS)
        assert not image.exists() or stored_number(image.read_text()) == value + offset
        if not daemon.process:
            processes.wait_until(lambda: not processes_in(daemon.folder), "no orphan is left")
            daemon.start()

    for value, offset in builds:
        timed_whole_build(value, offset)
    assert daemon.stats()["cache"]["disk"] > 0
    daemon.stop()
    assert "damaged" not in daemon.log
    with closing(sqlite3.connect(tmp_path / "cache.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
