"""What a user does on the node, with no help from its administrator."""

import json
import shlex

import pytest

from harness import preload
from harness.sources import SIMPLE, new_kernel

LOGGED_IN = "export XDG_RUNTIME_DIR=/run/user/$(id -u);"


@pytest.fixture
def user_unit(node):
    """The node has no system service, and alice has a service manager."""
    node.run("systemctl disable --now cupjd.socket")
    node.run("loginctl enable-linger alice; systemctl start user@$(id -u alice).service")
    node.run(f"{LOGGED_IN} systemctl --user enable --now cupjd.socket", "alice")
    return node


def test_the_user_unit_starts_at_the_first_build_and_keeps_its_cache(user_unit):
    assert user_unit.build(SIMPLE, LOGGED_IN)["cache"] == "miss"
    user_unit.run(
        f"{LOGGED_IN} systemctl --user is-active cupjd; systemctl --user stop cupjd", "alice"
    )
    assert user_unit.build(SIMPLE, LOGGED_IN)["cache"] == "disk"
    assert user_unit.private_sockets() == ["/run/user/1000/cupj/cupj.sock"]


def test_doctor_names_a_dead_user_unit(user_unit):
    flags = "mkdir -p .config/cupj; echo CUPJD_FLAGS=--cache-sise >.config/cupj/cupjd.env"
    report = user_unit.run(f"{LOGGED_IN} {flags}; cupj-client doctor", "alice", status=3).stdout
    assert "this user's cupjd.service has failed: unknown flag --cache-sise" in report


def install_wheel(node):
    node.run("mkdir wheel; cp /mnt/wheels/nvidia/cuda_nvrtc/lib/libnvrtc[.-][sb]* wheel", "alice")
    assert node.output("stat -c %a ~alice") == "700"


def compile_with_wheel(node, source):
    """Where the preload says that the compile went."""
    calls = shlex.quote(json.dumps([preload.compiling(source)]))
    done = node.run(
        "CUPJ_DEBUG=1 LD_LIBRARY_PATH=~/wheel cupj-client run --require -- "
        f"python3 /mnt/programs/nvrtc_calls.py libnvrtc.so.12 {calls}",
        "alice",
    )
    return preload.routes(done.stderr)


def test_the_service_serves_a_wheel_that_it_cannot_read(node):
    install_wheel(node)
    source = new_kernel()
    assert compile_with_wheel(node, source) == ["by the daemon (miss)"]
    assert compile_with_wheel(node, source) == ["by the daemon (memory)"]
    assert node.stats()["compiles"] == 1
    node.run("systemctl restart cupjd.service")
    assert compile_with_wheel(node, source) == ["by the daemon (disk)"]
    assert not node.private_sockets()


def test_a_wheels_long_compile_is_sent_again_after_an_upgrade(node):
    install_wheel(node)
    with node.long_compile(lambda source: compile_with_wheel(node, source)) as routes:
        node.install()
        node.wait_for_journal("stopping")
        assert node.build(SIMPLE).code == "ok"
        assert routes.result() == ["by the daemon (miss)"]
    assert not node.private_sockets()


def test_a_service_that_refuses_wheels_leaves_them_to_a_private_daemon(node):
    node.set_flags("--user-toolkits off")
    install_wheel(node)
    assert compile_with_wheel(node, new_kernel()) == ["by the daemon (miss)"]
    assert node.stats()["compiles"] == 0 and node.private_sockets()
