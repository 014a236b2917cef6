"""No client can hold up the others, even on a daemon with one worker."""

import signal
from contextlib import ExitStack

import pytest

from harness import jobs, processes
from harness.sources import new_kernel, source, stored_number, storing
from harness.wire import encode

USES_VALUE = storing("VALUE", before='#include "value.h"')


@pytest.fixture
def daemon(start_daemon):
    return start_daemon("--workers", 1)


@pytest.fixture
def project(cli):
    cli.write("kernel.cu", USES_VALUE)
    cli.write("value.h", "#define VALUE 7")
    return cli.folder


def test_half_a_request_holds_up_nobody_and_may_be_finished_later(daemon):
    request = encode(
        {"id": 1, "op": "build", "arch": "sm_90", "inputs": [{"data": new_kernel().encode()}]}
    )
    for cut in 20, -20:  # in the line, and in the blob
        with daemon.connect() as slow:
            slow.send_bytes(request[:cut])
            assert daemon.attempt(new_kernel()).code == "ok"
            slow.send_bytes(request[cut:])
            assert slow.reply().code == "ok"


def test_a_client_that_never_reads_holds_up_nobody_and_loses_nothing(daemon):
    megabyte = "__device__ char table[1 << 20] = {1};" + new_kernel()
    image = daemon.build(megabyte).image
    with daemon.connect() as deaf:
        for _ in range(40):
            deaf.send_build(megabyte, raw=True)
        assert daemon.attempt(new_kernel()).code == "ok"
        assert all(deaf.reply().image == image for _ in range(40))


def test_2000_idle_connections_hold_up_nobody(daemon):
    processes.allow_descriptors(2 * 2001)
    with ExitStack() as idle:
        for _ in range(2000):
            idle.enter_context(daemon.connect())
        assert daemon.attempt(new_kernel()).code == "ok"
        assert daemon.stats()["connections"] > 2000


def test_a_client_stopped_while_serving_headers_frees_its_slot_and_may_go_on(daemon, project):
    with jobs.stopped_client(daemon, project, "kernel.cu", "-o", "late.ptx") as client:
        assert daemon.attempt(new_kernel()).code == "ok"
        client.send_signal(signal.SIGCONT)
        assert client.wait(processes.PATIENCE_SECONDS) == 0
    assert stored_number((project / "late.ptx").read_text()) == 7


def test_a_waiter_takes_over_from_a_stopped_leader(daemon, cli, project):
    with jobs.stopped_client(daemon, project, "kernel.cu", "-o", "late.ptx"):
        compiles = daemon.stats()["compiles"]
        assert stored_number(cli.build("kernel.cu", "--emit", "ptx").ptx) == 7
        assert daemon.stats()["compiles"] == compiles


def test_a_waiter_takes_over_from_a_dead_leader(daemon, project):
    fields = {"emit": "ptx", "files": True, "cwd": str(project)}
    with daemon.connect() as leader, daemon.connect() as waiter:
        leader.send_build(source(USES_VALUE), **fields)
        assert "ask" in leader.receive()
        waiter.send_build(source(USES_VALUE), **fields)
        daemon.call("ping")  # by its reply, the waiter has joined
        leader.close()
        assert stored_number(waiter.reply().ptx) == 7
    assert daemon.stats()["compiles"] == 1
