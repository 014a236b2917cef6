"""The store must prove who it is, and may ask the same of the daemon."""

import shutil

import pytest

from harness import processes
from harness.paths import CUPJD
from harness.sources import SIMPLE
from harness.store import HAS_TLS, Authority, Store, build_on_all, wait_for, wait_for_state

pytestmark = pytest.mark.skipif(not HAS_TLS, reason="this hiredis has no TLS")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path, authority=Authority(tmp_path)) as running:
        yield running


def without_certificate(store):
    flags = store.flags()
    return flags[: flags.index("--remote-cert")]


def test_a_store_with_its_default_settings_takes_a_node_with_a_certificate(start_node):
    tiers = {reply["cache"] for reply in build_on_all([start_node(), start_node()], SIMPLE)}
    assert tiers == {"miss", "remote"}


def test_a_certificate_is_needed_only_where_the_store_asks_for_one(store, start_daemon):
    node = start_daemon(*without_certificate(store))
    wait_for_state(node, "certificate required")
    assert node.build(SIMPLE).kernels
    store.call("CONFIG", "SET", "tls-auth-clients", "no")
    wait_for(node, state="ok")


@pytest.mark.parametrize("certified", ["IP:127.0.0.9", "DNS:localhost"])
def test_a_store_whose_certificate_is_for_another_host_is_not_used(
    start_daemon, tmp_path, certified
):
    with Store(tmp_path, authority=Authority(tmp_path, certified)) as store:
        node = start_daemon(*store.flags())
        wait_for_state(node, "certificate verify failed")
        assert node.build(SIMPLE).kernels and store.call("KEYS", "*") == []


def test_a_renewed_certificate_needs_no_restart(store, start_daemon, tmp_path):
    (tmp_path / "other").mkdir()
    unknown = Authority(tmp_path / "other").client
    flags = "--remote-cert", unknown[0], "--remote-cert-key", unknown[1]
    node = start_daemon(*without_certificate(store), *flags)
    wait_for_state(node, "alert")
    for renewed, old in zip(store.authority.client, unknown, strict=True):
        shutil.copy(renewed, old)
    wait_for(node, state="ok")


def test_certificate_and_key_may_be_in_one_file_as_windows_saves_it(store, start_daemon, tmp_path):
    both = b"".join(path.read_bytes() for path in store.authority.client)
    (tmp_path / "both.pem").write_bytes(b"\xef\xbb\xbf" + both.replace(b"\n", b"\r\n"))
    node = start_daemon(*without_certificate(store), "--remote-cert", tmp_path / "both.pem")
    wait_for(node, state="ok")


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--remote-cert absent", "--remote-cert absent: no certificate"),
        ("--remote-cert client.crt", "--remote-cert client.crt: it needs the certificate's key"),
        ("--remote-cert client.crt --remote-cert-key server.key", "server.key: it needs"),
        ("--remote-cert client.crt --remote-cert-key locked.key", "no passphrase"),
        ("--remote-cert-key client.key", "needs --remote-cert"),
        ("--remote-ca client.key", "--remote-ca client.key: no certificates"),
    ],
)
def test_files_that_cannot_work_are_refused_at_start(store, tmp_path, flags, cause):
    lock = "openssl pkey -in client.key -aes128 -passout pass:sesame -out locked.key"
    processes.output_of(*lock.split(), cwd=tmp_path)
    command = CUPJD, "--socket", "socket", *without_certificate(store), *flags.split()
    done = processes.run(*command, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr
