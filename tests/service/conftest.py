"""One container for all these tests. Each installs the package anew, and it is purged after."""

import os

import pytest

from harness import container, toolkits
from harness.node import Node
from harness.paths import BUILD, REPOSITORY, TOOLKIT


@pytest.fixture(scope="session")
def booted():
    built = sorted(BUILD.glob("cupj_*.deb"), key=os.path.getmtime)
    assert built, f"there is no .deb in {BUILD}; ./dev service makes it"
    assert os.geteuid() == 0, "a container needs root"
    container.make_root(built[-1])
    shared = {
        "/mnt/cupj.deb": built[-1],
        "/usr/local/cuda": TOOLKIT,
        "/mnt/wheels": toolkits.cuda12(),
        "/mnt/programs": REPOSITORY / "tests/programs",
    }
    with Node(shared) as node:
        node.run("useradd --create-home alice && chmod 700 ~alice")
        yield node


@pytest.fixture
def bare_node(booted):
    """The node without cupj."""
    booted.begin_journal()
    yield booted
    print(booted.journal(unit=None))  # pytest shows it if the test failed
    booted.reset()


@pytest.fixture
def node(bare_node):
    bare_node.install()
    return bare_node
