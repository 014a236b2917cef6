"""Installing, upgrading and removing the .deb."""

import pytest

from harness.sources import SIMPLE

LEFT_BEHIND = "find /etc /usr /var/cache /var/lib -xdev -iname '*cupj*'"


def test_an_install_listens_and_the_first_client_starts_the_service(node):
    assert node.states("socket") == ("enabled", "active")
    assert node.states("service") == ("disabled", "inactive")
    assert node.build(SIMPLE).expect("ok")["cache"] == "miss"
    assert node.show("service", "ActiveState") == "active"
    assert node.output("stat -c %U /proc/$(systemctl show -P MainPID cupjd)") != "root"
    assert "FAULT" not in node.output("cupj-client doctor", "alice")
    assert not node.private_sockets()


def test_an_upgrade_keeps_the_flags_and_the_cache(node):
    node.set_flags("--workers 3")
    node.build(SIMPLE).expect("ok")
    before = node.show("service", "InvocationID")
    node.install()
    node.wait_for_new_daemon(before)
    assert node.build(SIMPLE)["cache"] == "disk"
    assert node.journal().count("with 3 workers") == 2


@pytest.mark.parametrize(
    "choice, states",
    [
        ("disable --now", ("disabled", "inactive")),
        ("stop", ("enabled", "inactive")),
        ("mask --now", ("masked", "inactive")),
    ],
)
def test_an_upgrade_keeps_the_administrators_choice(node, choice, states):
    node.run(f"systemctl {choice} cupjd.socket")
    node.install()
    assert node.states("socket") == states
    assert "not started" in node.output("cupj-client doctor", "alice")


@pytest.mark.parametrize("at_boot", ["enable", "disable"])
def test_after_a_removal_an_install_brings_the_service_back(node, at_boot):
    node.run(f"systemctl {at_boot} cupjd.service; systemctl enable cupjd.socket")
    node.build(SIMPLE).expect("ok")
    node.run("apt-get remove --yes cupj")
    assert node.show("service", "ActiveState") == node.show("socket", "ActiveState") == "inactive"
    assert node.output("find /etc/systemd /run/cupj -name 'cupj*' ! -type d") == ""

    node.install()
    assert node.states("socket") == ("enabled", "active")
    assert node.show("service", "UnitFileState") == f"{at_boot}d"
    assert node.build(SIMPLE)["cache"] == "disk"

    node.run("systemctl disable --now cupjd.socket")  # the removal is forgotten by now
    node.install()
    assert node.states("socket") == ("disabled", "inactive")


def test_a_purge_leaves_nothing(node):
    node.build(SIMPLE).expect("ok")
    node.run("apt-get purge --yes cupj")
    assert node.output(LEFT_BEHIND) == ""
    assert node.output("systemctl list-units --all --no-legend 'cupjd*'") == ""
