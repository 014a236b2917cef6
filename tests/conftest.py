"""The fixtures that all suites share."""

from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("harness")

from harness import toolkits  # noqa: E402
from harness.cli import Cli  # noqa: E402
from harness.daemon import Daemon  # noqa: E402
from harness.nvrtc import Nvrtc  # noqa: E402


@pytest.fixture(scope="session")
def daemon():
    """A daemon that sees no GPU. Tests share it: one that needs a miss builds a `new_kernel()`."""
    with Daemon() as shared:
        yield shared


@pytest.fixture
def start_daemon():
    """Starts daemons for this test alone, and checks that each ends cleanly."""
    with ExitStack() as daemons:
        yield lambda *flags, **options: daemons.enter_context(Daemon(*flags, **options))


@pytest.fixture(scope="session")
def daemon_with_two_toolkits(tmp_path_factory):
    """Its default toolkit has nvFatbin. The other is CUDA 12."""
    complete = toolkits.with_nvfatbin(tmp_path_factory.mktemp("toolkit"))
    with Daemon(toolkits=[complete, toolkits.cuda12()]) as shared:
        yield shared


@pytest.fixture
def connection(daemon):
    with daemon.connect() as opened:
        yield opened


@pytest.fixture
def cli(daemon, tmp_path):
    """cupj-client, run in `tmp_path` against the shared daemon."""
    with Cli(tmp_path, socket=daemon.socket) as runner:
        yield runner


@pytest.fixture(scope="session")
def nvrtc():
    return Nvrtc()
