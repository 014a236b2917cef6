"""Ten times the input costs the daemon about ten times as much, by its own time on the CPU."""

from pathlib import Path

import pytest

from harness.daemon import Daemon
from harness.sources import EMPTY_PTX, SIMPLE, source

# Linear work gives 10, and quadratic work 100.
GENEROUS_RATIO = 30


@pytest.fixture(scope="module")
def daemon():
    with Daemon() as undisturbed:
        yield undisturbed


def cpu_nanoseconds(daemon):
    threads = Path(f"/proc/{daemon.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads)


def source_bytes(connection, count):
    connection.build(SIMPLE + "// padding\n" * (count // 11)).expect("ok")


def headers(connection, count):
    connection.build(source(SIMPLE, headers={f"{n}.h": "" for n in range(count)})).expect("ok")


def inputs(connection, count):
    connection.build(*(f"{EMPTY_PTX}// {n}\n" for n in range(count))).expect("ok")


def options(connection, count):
    connection.build(source(SIMPLE, *(f"-DM{n}" for n in range(count)))).expect("ok")


def pipelined_requests(connection, count):
    for _ in range(count):
        connection.send_build(SIMPLE, emit="ptx")
    for _ in range(count):
        connection.reply().expect("ok")


@pytest.mark.parametrize(
    ("work", "size"),
    [
        (source_bytes, 1_000_000),
        (headers, 800),
        (inputs, 50),
        (options, 1_000),
        (pipelined_requests, 200),
    ],
)
def test_ten_times_the_input_costs_about_ten_times(daemon, connection, work, size):
    def cost(count):
        before = cpu_nanoseconds(daemon)
        work(connection, count)
        connection.call("ping")
        return cpu_nanoseconds(daemon) - before

    usual = sorted(cost(size) for _ in range(5))[2]
    tenfold = min(cost(10 * size) for _ in range(3))
    assert tenfold < GENEROUS_RATIO * usual
