"""The packages that `./dev package` left in $CUPJ_BUILD, each installed outside the checkout."""

import pytest

from harness import installed, packages
from harness.paths import BUILD
from harness.processes import output_of


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    environment = packages.new_environment(tmp_path_factory.mktemp("wheel"))
    packages.pip(environment, "install", "--no-index", packages.find("cupj-*.whl"))
    return environment


@pytest.fixture(scope="session")
def tarball(tmp_path_factory):
    home = tmp_path_factory.mktemp("tarball")
    (home / "build").symlink_to(BUILD)
    installed.follow("From the tarball", home / "cupj", home)
    return home / "cupj"


@pytest.fixture(scope="session")
def rpm(tmp_path_factory):
    root = tmp_path_factory.mktemp("rpm")
    unpack = 'rpm2cpio "$0" | cpio --extract --make-directories'
    output_of("sh", "-c", unpack, packages.find("cupj-*.rpm"), cwd=root)
    return root / "usr"


@pytest.fixture(scope="session")
def deb(tmp_path_factory):
    root = tmp_path_factory.mktemp("deb")
    output_of("dpkg-deb", "--extract", packages.find("cupj_*.deb"), root)
    return root / "usr"


@pytest.fixture(params=["wheel", "tarball", "rpm"])
def portable(request):
    """The prefix of each package that is for glibc 2.28."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["wheel", "tarball", "rpm", "deb"])
def prefix(request):
    return request.getfixturevalue(request.param)
