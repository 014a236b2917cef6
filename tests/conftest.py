"""The fixtures that all suites share."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import processes, toolkits, users  # noqa: E402
from harness.cli import Cli  # noqa: E402
from harness.daemon import Daemon, short_folder  # noqa: E402
from harness.nvrtc import Nvrtc  # noqa: E402
from harness.paths import BUILD, CUPJD, SANITIZED, TOOLKIT  # noqa: E402
from harness.programs import Job  # noqa: E402

# What these test is the same whichever release the toolkit is, or they choose their own releases.
SAME_ON_EVERY_RELEASE = """
    client/cli/test_deadlines client/cli/test_depfiles client/cli/test_flags
    client/cli/test_private_daemon client/cli/test_transfer client/lib/test_actions
    client/preload/test_harmless client/preload/test_compute_cache
    client/preload/nvrtc/test_future_nvrtc client/preload/nvrtc/test_loading client/preload/tools/
    daemon/build/test_release_gaps daemon/cache/test_disk daemon/fleet/
    daemon/cache/test_stored daemon/pool/ daemon/server/ daemon/step/test_hand_over
    daemon/toolkit/test_user_toolkit client/python/
"""

# With $CUPJ_TEST_ONCE set, a plain build runs these tests, and a sanitized one all others. A
# sanitizer would slow them much, or change how libraries load and what limits hold.
FOR_THE_PLAIN_BUILD = """
    client/cli/test_run client/lib/test_examples client/preload/test_harmless
    client/preload/test_compute_cache
    client/preload/nvrtc/test_loading client/preload/tools/ daemon/build/test_fidelity
    daemon/build/test_jit_options daemon/build/test_release_gaps
    daemon/toolkit/test_user_toolkit_bounds daemon/worker/ install/ gpu/ client/python/
"""

# Most of a sanitized daemon's time goes into its workers' start. These tests are about the daemon
# and its clients, so a daemon that one of them starts has the workers of $CUPJ_PLAIN_BUILD, if set.
FOR_PLAIN_WORKERS = "client/ daemon/cache/ daemon/fleet/ daemon/pool/ daemon/server/ daemon/step/"


def is_among(item, paths):
    return item.nodeid.startswith(tuple(paths.split()))


def is_left_to_the_other_build(item):
    """The differential tests divide their cases by themselves."""
    is_split = "CUPJ_TEST_ONCE" in os.environ and not is_among(item, "differential/")
    return is_split and is_among(item, FOR_THE_PLAIN_BUILD) == SANITIZED


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not is_left_to_the_other_build(item)]
    for item in items:
        if is_among(item, SAME_ON_EVERY_RELEASE) or "daemon_with_two_toolkits" in item.fixturenames:
            item.add_marker(pytest.mark.same_on_every_release)


@pytest.fixture(scope="session")
def daemon():
    """A daemon that sees no GPU. Tests share it: one that needs a miss builds a `new_kernel()`."""
    with Daemon() as shared:
        yield shared


@pytest.fixture(scope="session")
def with_plain_workers(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("plain-workers")
    (prefix / "bin").mkdir()
    (prefix / "lib").symlink_to(Path(os.environ["CUPJ_PLAIN_BUILD"], "lib"))
    return shutil.copy(CUPJD, prefix / "bin")


@pytest.fixture
def start_daemon(request):
    """Starts daemons for this test alone, and checks that each ends cleanly."""
    usual = {}
    if "CUPJ_PLAIN_BUILD" in os.environ and is_among(request.node, FOR_PLAIN_WORKERS):
        usual["program"] = [request.getfixturevalue("with_plain_workers")]
    with ExitStack() as daemons:
        yield lambda *flags, **options: daemons.enter_context(Daemon(*flags, **usual | options))


@pytest.fixture(scope="session")
def daemon_with_two_toolkits():
    """Its toolkits are 13.0, which is the default, and 12.9. Both have nvFatbin."""
    with Daemon(toolkits=[toolkits.release("13.0"), toolkits.cuda12()]) as shared:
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


@pytest.fixture
def job(daemon, tmp_path):
    """Runs nvcc and ptxas in `tmp_path`, with the shared daemon."""
    return Job(daemon.socket, tmp_path)


@pytest.fixture(scope="session")
def nvrtc():
    return Nvrtc()


@pytest.fixture(scope="session")
def public():
    """A folder that every user can reach, with a copy of the programs."""
    if processes.run(*users.as_user(users.SERVICE), "ls", TOOLKIT).returncode != 0:
        pytest.skip("other users cannot read the toolkit")
    folder = short_folder()
    for part in "bin", "lib":
        shutil.copytree(BUILD / part, folder / part, symlinks=True)
    processes.output_of("chmod", "-R", "a+rX", folder)
    yield folder
    shutil.rmtree(folder)
