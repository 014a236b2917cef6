"""One container for all these tests. Each installs the package anew, and it is purged after."""

import os

import pytest

from harness import container, processes, toolkits
from harness.node import Node
from harness.paths import BUILD, DEPS, REPOSITORY, TOOLKIT


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    """This build's .deb, and one for each released commit that `./dev test` has built."""
    built = sorted(BUILD.glob("cupj_*.deb"), key=os.path.getmtime)
    assert built, f"there is no .deb in {BUILD}; ./dev service makes it"
    found = {"cupj.deb": built[-1]}
    for recipe in DEPS.glob("released/*/build/CPackConfig.cmake"):
        folder = tmp_path_factory.mktemp("released")
        processes.output_of("cpack", "-G", "DEB", "--config", recipe, "-B", folder, cwd=folder)
        [found[f"{recipe.parents[1].name}.deb"]] = folder.glob("*.deb")
    return found


@pytest.fixture(scope="session")
def booted(packages):
    assert os.geteuid() == 0, "a container needs root"
    container.make_root(*packages.values())
    shared = {
        **{f"/mnt/{name}": deb for name, deb in packages.items()},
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
