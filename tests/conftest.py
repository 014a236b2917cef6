"""The fixtures that all suites share."""

import os
import shutil
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("harness")

from harness import processes, toolkits, users  # noqa: E402
from harness.cli import Cli  # noqa: E402
from harness.daemon import Daemon, short_folder  # noqa: E402
from harness.nvrtc import Nvrtc  # noqa: E402
from harness.paths import BUILD, SANITIZED, TOOLKIT  # noqa: E402
from harness.programs import Job  # noqa: E402

# What these test is the same whichever release the toolkit is, or they choose their own releases.
SAME_ON_EVERY_RELEASE = {
    f"test_{topic}.py"
    for topic in (
        *("daemon", "disk_cache", "faults", "fleet", "hand_over", "install", "limits"),
        *("private_daemon", "protocol", "release_gaps", "scaling", "scheduling", "slow_clients"),
        *("systemd", "users", "future_nvrtc", "loading", "chaos", "nonsense_worker", "own_files"),
        *("flags", "client_deadlines", "user_toolkits", "user_toolkit_bounds", "depfiles"),
        *("programs", "program_flights", "program_protocol", "program_staleness"),
        *("tenants", "harmless", "stored", "actions"),
    )
}

# With $CUPJ_TEST_ONCE set, a plain build runs these end-to-end tests, and a sanitized one all
# others. A sanitizer would slow them much, or change how libraries load and what limits hold.
FOR_THE_PLAIN_BUILD = {
    f"test_{topic}.py"
    for topic in (
        *("awkward_headers", "examples", "fidelity", "install", "jit_options"),
        *("loading", "own_result", "release_gaps", "run", "sandbox", "user_toolkit_bounds"),
        *("programs", "program_flights", "program_staleness", "harmless", "hidden_inputs"),
    )
}


def is_left_to_the_other_build(item):
    is_split = "CUPJ_TEST_ONCE" in os.environ and item.path.parent.name == "e2e"
    return is_split and (item.path.name in FOR_THE_PLAIN_BUILD) == SANITIZED


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not is_left_to_the_other_build(item)]
    for item in items:
        if (
            item.path.name in SAME_ON_EVERY_RELEASE
            or "daemon_with_two_toolkits" in item.fixturenames
        ):
            item.add_marker(pytest.mark.same_on_every_release)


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
