"""Every test in this folder needs a GPU, and its daemon sees that GPU."""

import pytest

from harness.daemon import Daemon
from harness.gpu import Gpu, NoGpu


@pytest.fixture(scope="session", autouse=True)
def gpu():
    try:
        return Gpu()
    except NoGpu as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def daemon(gpu):
    with Daemon(gpus=True) as shared:
        yield shared


@pytest.fixture
def build(daemon, gpu):
    """A build for the GPU that the test launches on."""
    return lambda *inputs, **fields: daemon.build(*inputs, arch=None, device=gpu.uuid, **fields)
