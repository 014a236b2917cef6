import pytest

from harness.store import Store, wait_for


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as running:
        yield running


@pytest.fixture
def start_node(store, start_daemon):
    """Starts a daemon, and waits until it uses the store."""

    def start(*flags, key=None):
        daemon = start_daemon(*store.flags(key), *flags)
        wait_for(daemon, state="ok")
        return daemon

    return start
