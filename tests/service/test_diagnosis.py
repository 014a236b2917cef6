"""What the journal and `doctor` tell of a service in trouble."""

import re

import pytest

from harness.sources import BROKEN, SIMPLE


def test_the_journal_has_one_prefix_and_shows_failures_as_warnings(node):
    node.build(SIMPLE).expect("ok")
    node.build(BROKEN).expect("compile_failed")
    node.wait_for_journal("compile_failed", "--priority=warning")
    assert re.search(r"cupjd\[\d+\]: miss uid=1000 ", node.journal())
    assert "cupjd: " not in node.journal()
    assert " miss " not in node.journal("--priority=warning")


def follow(node, fix, user="root", before=""):
    [command] = re.findall(r"fix: then: (.*)", fix)
    node.run(before + command, user)


@pytest.mark.parametrize(
    "flags, cause",
    [("--cache-sise 20G", "unknown flag --cache-sise"), ("--remote store", "--remote takes")],
)
def test_doctor_tells_any_user_why_the_service_is_dead_and_its_fix_works(node, flags, cause):
    node.set_flags(flags)
    report = node.run("cupj-client doctor", "alice", status=3).stdout
    assert re.match(f"FAULT service +cupjd.service has failed: {cause}", report)
    assert not node.private_sockets()
    assert cause in node.journal()

    assert node.build(SIMPLE).code == "ok" and node.private_sockets()
    assert cause in node.run("cupj-client doctor", "alice", status=3).stdout

    node.set_flags("--cache-size 20G")
    follow(node, report)
    assert "/run/cupj/cupj.sock, served by" in node.output("cupj-client doctor", "alice")


def test_doctor_names_a_service_that_fails_before_the_daemon_runs(node):
    node.run("""
        mkdir /etc/systemd/system/cupjd.service.d
        printf '[Service]\\nLoadCredential=key:/etc/cupj/absent\\n' \\
            >/etc/systemd/system/cupjd.service.d/fleet.conf
        systemctl daemon-reload""")
    report = node.run("cupj-client doctor", "alice", status=3).stdout
    assert re.search("cupjd.service has failed: .*243", report)
