"""What an administrator sees: stats, metrics and the log."""

import os
import re

from harness import processes
from harness.cli import Cli
from harness.paths import tool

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
