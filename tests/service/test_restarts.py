"""Upgrades, stops and crashes while builds run."""

import time

from harness import jobs, processes
from harness.sources import SIMPLE


def test_an_upgrade_during_a_long_compile_holds_nobody_up_and_loses_no_build(node):
    node.build(SIMPLE).expect("ok")
    with node.long_compile() as build:
        node.install()
        node.wait_for_journal("stopping")
        assert node.build(SIMPLE)["cache"] == "disk"
        assert build.result().expect("ok")["cache"] == "miss"
    assert "handed back" in node.journal()
    assert "Killing" not in node.journal() and not node.private_sockets()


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
    # systemd follows its SIGTERM with a SIGCONT, and thaws the unit's own cgroup.
    group = "/sys/fs/cgroup/system.slice/cupjd.service/frozen"
    node.run(f"mkdir {group}; systemctl show -P MainPID cupjd >{group}/cgroup.procs")
    node.run(f"echo 1 >{group}/cgroup.freeze")
    processes.wait_until(lambda: "frozen 1" in node.output(f"cat {group}/cgroup.events"), "frozen")
    node.run("systemctl restart --no-block cupjd.service")
    node.wait_for_journal("timed out")
    assert node.build(SIMPLE)["cache"] == "disk"


def test_after_a_crash_the_service_comes_back_and_no_build_is_lost(node):
    with node.long_compile() as build:
        node.run("systemctl kill --kill-who=main --signal=SEGV cupjd.service")
        assert build.result().code == "ok"
    assert node.show("service", "NRestarts") == "1" and not node.private_sockets()
    assert "SEGV" in node.journal("--priority=warning")
