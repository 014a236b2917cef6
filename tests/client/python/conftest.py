import pytest

from harness.frameworks import Jobs


@pytest.fixture
def jobs(daemon, tmp_path):
    with Jobs(tmp_path, daemon.socket) as runner:
        yield runner
