"""The example of docs/fleet.md, run as it is written."""

import re

from harness import processes
from harness.paths import REPOSITORY
from harness.sources import SIMPLE


def test_the_manuals_example_shares_results_with_no_user_holding_the_key(node):
    manual = (REPOSITORY / "docs/fleet.md").read_text()
    make_secrets, settings, hand_over = re.findall(r"```\w*\n(.*?)```", manual, re.DOTALL)[:3]
    node.run(make_secrets)
    node.path("/root/redis.conf").write_text(
        settings.replace("PASSWORD", node.output("cat password"))
    )
    node.run("""
        echo 127.0.0.1 store >>/etc/hosts
        ln -sf /usr/bin/redis-check-rdb redis-server
        systemd-run --collect --unit=store ~/redis-server ~/redis.conf""")
    try:
        node.run(hand_over)
        processes.wait_until(lambda: node.stats()["remote"]["state"] == "ok", "it has connected")
        assert node.output("cupj-client doctor", "alice").endswith("remote     cache: ok")
        assert node.build(SIMPLE)["cache"] == "miss"
        node.run("systemctl stop cupjd.service; rm /var/cache/cupj/cache.sqlite*")
        processes.wait_until(lambda: node.stats()["remote"]["state"] == "ok", "it has connected")
        assert node.build(SIMPLE)["cache"] == "remote"
        for key in "/etc/cupj/key", "/run/credentials/cupjd.service/key":
            assert "denied" in node.run(f"cat {key}", "alice", status=1).stderr
    finally:
        node.run("systemctl stop store")
