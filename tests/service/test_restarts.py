"""Upgrades, stops and crashes while builds run."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import jobs, processes
from harness.sources import SIMPLE, new_kernel

# It expands to nothing, in 2 ** 60 steps.
ENDLESS = "#define M0\n" + "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(60)) + "M60\n"


@contextmanager
def long_build(node):
    """A build of alice's that is compiling, and ends only if it is sent again."""
    header = node.path("/home/alice/slow.h")
    node.run("cat >slow.h; touch -a -d @0 slow.h", "alice", stdin=ENDLESS)
    with ThreadPoolExecutor() as pool:
        build = pool.submit(node.build, new_kernel() + '#include "/home/alice/slow.h"\n')
        processes.wait_until(lambda: header.stat().st_atime or build.done(), "it is read")
        node.run(": >quick.h; mv quick.h slow.h", "alice")
        assert not build.done(), build.result()
        yield build


def test_an_upgrade_during_a_long_compile_holds_nobody_up_and_loses_no_build(node):
    node.build(SIMPLE).expect("ok")
    with long_build(node) as build:
        node.install()
        node.wait_for_journal("stopping")
        assert node.build(SIMPLE)["cache"] == "disk"
        assert build.result().expect("ok")["cache"] == "miss"
    assert "handed back" in node.journal()
    assert "Killing" not in node.journal() and not node.private_sockets()


def test_so_does_an_upgrade_from_the_released_package(bare_node, packages):
    if "released.deb" not in packages:
        pytest.skip("./dev test builds it from the git history")
    bare_node.install("released.deb")
    with long_build(bare_node) as build:
        bare_node.install()
        assert build.result().code == "ok"
    assert bare_node.states("socket") == ("enabled", "active") and not bare_node.private_sockets()


def test_a_stop_that_nobody_waits_behind_finishes_the_builds(node):
    node.build(SIMPLE).expect("ok")
    with jobs.HungJob(node) as job:
        node.run("systemctl stop --no-block cupjd.service")
        node.wait_for_journal("stopping")
        time.sleep(6)  # more than TimeoutStopSec
        assert job.finish().kernels
    node.wait_for("service", "inactive")
    assert node.show("service", "Result") == "success"


def test_a_daemon_that_has_hung_does_not_hold_up_a_restart(node):
    node.build(SIMPLE).expect("ok")
    node.run("systemctl restart cupjd.service")  # so that the result is on disk
    # systemd wakes a process that is merely stopped, but not one that is traced.
    node.run("""python3 -c 'if 1:
        import ctypes, subprocess, sys
        pid = int(sys.argv[1])
        assert ctypes.CDLL(None).ptrace(16, pid, 0, 0) == 0  # PTRACE_ATTACH
        subprocess.run(["systemctl", "restart", "--no-block", "cupjd"], check=True)
        while "State:\\tZ" not in open(f"/proc/{pid}/status").read():
            subprocess.run(["sleep", "0.1"])
        ' $(systemctl show -P MainPID cupjd)""")
    assert node.build(SIMPLE)["cache"] == "disk"


def test_after_a_crash_the_service_comes_back_and_no_build_is_lost(node):
    with long_build(node) as build:
        node.run("systemctl kill --kill-who=main --signal=SEGV cupjd.service")
        assert build.result().code == "ok"
    assert node.show("service", "NRestarts") == "1" and not node.private_sockets()
    assert "SEGV" in node.journal("--priority=warning")
