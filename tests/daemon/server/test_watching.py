"""What an administrator sees: stats, metrics and the log."""

import os
import re
import socket
from contextlib import ExitStack
from http.client import HTTPConnection

import pytest

from harness import processes
from harness.cli import Cli
from harness.paths import CUPJD, TOOLKIT, tool
from harness.store import free_port

KERNEL = "__global__ void k(int *p) { *p = 1; }"


def test_the_metrics_pass_promtool_and_count_each_tier(start_daemon, tmp_path):
    daemon = start_daemon("--cache-dir", tmp_path / "cache")
    for _ in range(3):
        daemon.build({"name": 'a"} 1\nevil 2.cu', "data": KERNEL})
    daemon.fail("compile_failed", "nonsense")
    with Cli(tmp_path, socket=daemon.socket) as cli:
        text = cli.run("stats", "--prometheus").stdout
    assert processes.output_of(tool("promtool"), "check", "metrics", input=text) == ""
    assert 'cupj_build_seconds_count{cache="memory"} 2\n' in text
    assert 'cupj_build_seconds_bucket{cache="miss",le="+Inf"} 2\n' in text
    assert 'cupj_failures_total{code="compile_failed"} 1\n' in text
    assert "cupj_compiles_total 2\n" in text
    assert "evil" not in text


def scrape(port, path="/metrics", method="GET", **headers):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_a_scraper_gets_the_metrics_over_http_also_after_a_restart(start_daemon):
    port = free_port()
    daemon = start_daemon("--metrics", port)
    daemon.build(KERNEL)
    status, text = scrape(port, "/metrics?from=test")
    assert status == 200 and "cupj_compiles_total 1\n" in text
    assert processes.output_of(tool("promtool"), "check", "metrics", input=text) == ""
    assert scrape(port, "/metricsx")[0] == scrape(port, method="POST")[0] == 404
    assert scrape(port, Cookie="x" * 9000)[0] == 431
    daemon.restart()
    assert "cupj_compiles_total 0\n" in scrape(port)[1]


def test_silent_peers_keep_no_scraper_out_and_hold_no_stop_up(start_daemon):
    port = free_port()
    daemon = start_daemon("--metrics", port)
    with ExitStack() as stack:
        peers = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(40)
        ]
        assert scrape(port)[0] == 200
        assert [peer.recv(1) for peer in peers[:24]] == [b""] * 24
        daemon.stop()


@pytest.mark.parametrize("port, status, cause", [(None, 1, "in use"), (65536, 2, "a port from")])
def test_a_port_that_cannot_be_had_is_refused_at_start(tmp_path, port, status, cause):
    with socket.create_server(("127.0.0.1", 0)) as other:
        flags = "--toolkit", TOOLKIT, "--metrics", str(port or other.getsockname()[1])
        done = processes.run(CUPJD, "--socket", "socket", *flags, cwd=tmp_path)
    assert done.returncode == status and "--metrics" in done.stderr and cause in done.stderr


def test_stats_show_the_time_that_hits_saved(start_daemon):
    daemon = start_daemon()
    cpu_ms = [daemon.build(KERNEL)["cpu_ms"] for _ in range(3)][0]
    stats = daemon.stats()
    assert stats["cache"] == {
        "memory": 2,
        "disk": 0,
        "seed": 0,
        "remote": 0,
        "joined": 0,
        "miss": 1,
    }
    assert cpu_ms > 0 and round(stats["saved_ms"] / cpu_ms, 3) == 2


def test_each_miss_and_failure_is_one_plain_log_line(start_daemon):
    daemon = start_daemon()
    name = 'a\n\x1b[2J"b%s.cu'
    for _ in range(2):
        daemon.build({"name": name, "data": KERNEL})
    daemon.fail("compile_failed", {"name": "bad.cu", "data": "#error \x1b[31mred"})
    miss, failure = [line for line in daemon.log.splitlines() if " uid=" in line]
    who = rf"uid={os.getuid()} pid={os.getpid()} ms=[\d.]+"
    assert re.fullmatch(rf"cupjd: miss {who} name=(.*) reason=new", miss)[1] == (
        r'"a\x0a\x1b[2J\"b%s.cu"'
    )
    assert re.match(rf'cupjd: compile_failed {who} name="bad.cu" reason=.*red', failure)
    assert "\x1b" not in daemon.log
