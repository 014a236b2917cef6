"""Clients that share a compile, and come and go at awkward moments."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import jobs, processes
from harness.sources import new_kernel, source, stored_number, storing
from harness.users import ALICE, BOB, connect_as

USES_VALUE = source(storing("VALUE", before='#include "value.h"'))


def ask_from(connection, folder):
    connection.send_build(USES_VALUE, emit="ptx", files=True, cwd=str(folder))


def folder_with(tmp_path, name, header):
    (tmp_path / name).mkdir()
    (tmp_path / name / "value.h").write_text(header)
    return tmp_path / name


def test_clients_that_are_all_slow_to_serve_still_get_their_result(start_daemon, tmp_path):
    daemon = start_daemon("--job-timeout", 30)
    folder = folder_with(tmp_path, "both", "#define VALUE 5\n")

    def build_slowly(_):
        with daemon.connect() as connection:
            ask_from(connection, folder)
            while "ask" in (message := connection.receive()):
                time.sleep(1.1 if message["want"] == "contents" else 0)
                connection.answer(message)
            return stored_number(message.expect("ok").ptx)

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(build_slowly, range(2))) == [5, 5]


@pytest.mark.parametrize("slow_to_end", [False, True])
def test_a_waiter_is_not_failed_for_the_headers_of_a_leader_that_left(
    start_daemon, tmp_path, slow_to_end
):
    daemon = start_daemon("--job-timeout", 2, "--pch-size", 0)
    bad = folder_with(tmp_path, "bad", '#include "gate.h"\n')
    good = folder_with(tmp_path, "good", "#define VALUE 6\n")
    with daemon.connect() as leader, daemon.connect() as waiter:
        ask_from(leader, bad)
        leader.answer(leader.receive())
        assert b"gate.h" in leader.receive()["paths"]
        ask_from(waiter, good)
        waiter.call("ping")
        leader.close()
        assert b"gate.h" in waiter.receive()["paths"]  # left unanswered, so that job times out
        if slow_to_end:  # by when the waiter too has been silent for longer than a job may take
            server = jobs.fork_server_pid(daemon)
            os.kill(server, signal.SIGSTOP)
            time.sleep(3)
            os.kill(server, signal.SIGCONT)
        assert stored_number(waiter.reply().expect("ok").ptx) == 6


def test_one_users_compile_never_asks_another_for_files(start_daemon, tmp_path):
    daemon = start_daemon("--share-users")
    prying = folder_with(tmp_path, "alice", '#include "secret.h"\n')
    with connect_as(ALICE, daemon) as alice, connect_as(BOB, daemon) as bob:
        ask_from(alice, prying)
        alice.answer(alice.receive())
        assert b"secret.h" in alice.receive()["paths"]
        ask_from(bob, folder_with(tmp_path, "bob", "#define VALUE 7\n"))
        assert stored_number(bob.reply().expect("ok").ptx) == 7
        assert bob.asked_paths == ["value.h"]


def test_a_large_request_that_offers_files_and_half_closes_gets_an_answer(connection):
    connection.send_build(source('#include "x.h"\n' + " " * 3_000_000), files=True)
    connection.half_close()
    while "ask" in (message := connection.receive()):
        pass
    assert "files" in message.expect("bad_request").explanation


def test_a_drain_survives_a_hand_over_to_a_client_that_has_half_closed(start_daemon, tmp_path):
    daemon = start_daemon()
    with daemon.connect() as leader, daemon.connect() as waiter:
        ask_from(leader, tmp_path)
        leader.receive()
        ask_from(waiter, tmp_path)
        waiter.call("ping")
        waiter.half_close()
        jobs.wait_for_workers(daemon, parked=1)
        daemon.drain()
        daemon.stop()  # the second signal closes both, and the exit must be clean
        assert not (waiter.receive() or {}).get("ok")


@pytest.mark.parametrize("same_connection", [False, True])
def test_a_healthy_client_is_asked_along_with_all_that_have_stalled(
    start_daemon, tmp_path, same_connection
):
    daemon = start_daemon("--workers", 1)
    folder = folder_with(tmp_path, "all", "#define VALUE 8\n")
    with ExitStack() as opened:
        stalled = [opened.enter_context(daemon.connect()) for _ in range(6)]
        if same_connection:  # another job of each is parked, so this one cannot even start
            for connection in stalled:
                connection.send_build('#include "gate.h"\n' + new_kernel(), files=True)
            jobs.wait_for_workers(daemon, parked=6)
        for connection in stalled:
            ask_from(connection, folder)
        healthy = opened.enter_context(daemon.connect())
        ask_from(healthy, folder)
        ask = healthy.receive()
        # Had they taken turns, the first one's answer would no longer count.
        if not same_connection:
            assert all(connection.receive()["paths"] == ask["paths"] for connection in stalled)
            stalled[0].answer({**ask, "ask": 1})
            assert stored_number(stalled[0].reply().ptx) == 8
        healthy.answer(ask)
        assert stored_number(healthy.reply().expect("ok").ptx) == 8
    assert daemon.stats()["compiles"] == 1 + 6 * same_connection


def test_a_client_that_does_not_answer_for_a_hit_is_timed_out(start_daemon, tmp_path):
    daemon = start_daemon("--job-timeout", 2)
    with daemon.connect() as connection:
        ask_from(connection, folder_with(tmp_path, "own", "#define VALUE 9\n"))
        connection.reply().expect("ok")
        ask_from(connection, tmp_path / "own")
        assert connection.receive()["want"] == "stamps"
        assert "job_timeout" in connection.receive().expect("timeout").explanation


def test_a_job_does_not_stay_behind_a_stalled_one_of_a_client_that_left(start_daemon, tmp_path):
    daemon = start_daemon("--workers", 1, "--pch-size", 0)
    plain = new_kernel()
    with jobs.HungJob(daemon) as ahead, daemon.connect() as stalled, daemon.connect() as healthy:
        with daemon.connect() as leaving:
            ask_from(leaving, tmp_path)
            leaving.send_build(plain)
            jobs.wait_for_queue(daemon, 2)
            ask_from(stalled, tmp_path)
            healthy.send_build(plain)
            for joiner in stalled, healthy:
                joiner.call("ping")
        processes.wait_until(lambda: daemon.stats()["connections"] == 4, "it has left")
        ahead.abandon()
        assert healthy.reply().code == "ok"
        assert daemon.stats()["workers"]["parked"] == 1


def test_a_leader_that_is_slow_for_each_file_is_replaced(start_daemon, tmp_path):
    daemon = start_daemon("--pch-size", 0)
    text = "".join(f'#if __has_include("{n}.h")\n#endif\n' for n in range(40)) + new_kernel()

    def answer_slowly(connection, message):
        while "ask" in message:
            time.sleep(0.3)
            connection.answer(message)
            message = connection.receive()

    with daemon.connect() as slow, daemon.connect() as quick, ThreadPoolExecutor() as pool:
        slow.send_build(text, files=True, cwd=str(tmp_path))
        answering = pool.submit(answer_slowly, slow, slow.receive())
        assert quick.build(text, files=True, cwd=str(tmp_path))["cache"] == "joined"
        answering.result()
    assert quick.asked_paths.count("39.h") == 2  # once for the worker, and once for its own check
