"""A cluster is found from any one of its servers, and followed as it changes.

It has TLS and wants client certificates wherever cupjd has TLS, as in the packages.
"""

import itertools
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack

import pytest

from harness import processes
from harness.cli import Cli
from harness.cluster import Cluster, Move
from harness.sources import SIMPLE, new_kernel
from harness.store import (
    HAS_TLS,
    Authority,
    build_on_all,
    compiles,
    manual_acl,
    remote,
    wait_for,
    wait_for_state,
)


@pytest.fixture
def start_cluster(tmp_path):
    def start(*options, certified="IP:127.0.0.1", **shape):
        authority = Authority(tmp_path, certified) if HAS_TLS else None
        return stack.enter_context(Cluster(tmp_path, *options, authority=authority, **shape))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def store(start_cluster):
    return start_cluster()


def shard_lines(daemon, folder, status=0):
    """What doctor says of each shard, by its port."""
    with Cli(folder, socket=daemon.socket) as cli:
        said = cli.run("doctor", status=status).stdout
    lines = re.findall(r"^(\w+) +shard +\S+:(\d+), (.*)", said, re.MULTILINE)
    return {int(port): f"{verdict} {text}" for verdict, port, text in lines}


def start_resharding(source, target, slots):
    command = [shutil.which("valkey-cli") or "redis-cli"]
    if authority := source.authority:
        command += ["--tls", "--cacert", authority.ca]
        command += ["--cert", authority.client[0], "--key", authority.client[1]]
    command += ["--cluster", "reshard", f"127.0.0.1:{source.port}", "--cluster-yes"]
    command += ["--cluster-from", source.id, "--cluster-to", target.id]
    return subprocess.Popen([*command, "--cluster-slots", str(slots)], stdout=subprocess.DEVNULL)


def test_each_of_200_kernels_is_compiled_once_through_a_resharding_and_failovers(
    start_cluster, start_daemon
):
    cluster = start_cluster(replicas=True)
    nodes = [start_daemon(*server.flags(cluster.key)) for server in cluster.servers[1:5]]
    for node in nodes:
        wait_for(node, state="ok")
    images = {}

    def build(count):
        for kernel in (new_kernel() for _ in range(count)):
            [images[kernel]] = {reply.image for reply in build_on_all(nodes, kernel)}

    turns = itertools.pairwise(itertools.cycle(cluster.shards))
    while len(images) < 150:
        with start_resharding(*next(turns), 2000) as resharding:
            while resharding.poll() is None and len(images) < 150:
                build(1)
        assert resharding.returncode == 0
        cluster.settle()
    cluster.replicas[0].call("CLUSTER", "FAILOVER")
    build(50)
    processes.wait_until(lambda: cluster.shards[0].role == b"slave", "its replica has taken over")
    assert compiles(nodes) == 200
    assert [remote(node)["errors"] for node in nodes] == [0] * 4
    assert all(cluster.keys()) and sum(map(len, cluster.keys())) == 200

    # While a shard is dead, each node compiles that shard's kernels for itself.
    cluster.shards[1].kill()
    build(20)
    cluster.settle()
    for node in nodes:
        wait_for(node, state="ok")
    before = compiles(nodes)
    build(20)
    assert compiles(nodes) == before + 20
    newcomer = start_daemon(*cluster.flags())
    for kernel, image in list(images.items())[:200]:
        assert newcomer.build(kernel).image == image
    assert compiles([newcomer]) == 0


def test_a_result_is_found_at_each_step_of_its_slots_move(store, start_node):
    writer, *readers = (start_node() for _ in range(4))
    writer.build(SIMPLE)
    wait_for(writer, uploads=1)
    [[name]] = filter(None, store.keys())
    slot = store.shards[0].call("CLUSTER", "KEYSLOT", name)
    source = store.owner(slot)
    move = Move(slot, source, next(shard for shard in store.shards if shard is not source))
    for reader, step in zip(readers, [lambda: None, move.carry_keys, move.finish], strict=True):
        step()
        assert reader.build(SIMPLE)["cache"] == "remote"
        assert remote(reader).items() >= {"state": "ok", "errors": 0}.items()


@pytest.mark.parametrize("ends", [True, False])
def test_a_claim_waits_for_a_moving_slot_but_not_for_ever(store, start_node, ends):
    first, second = start_node(), start_node()
    first.build(SIMPLE)
    wait_for(first, uploads=1)
    [[name]] = filter(None, store.keys())
    slot = store.shards[0].call("CLUSTER", "KEYSLOT", name)
    source = store.owner(slot)
    source.call("DEL", name)
    move = Move(slot, source, next(shard for shard in store.shards if shard is not source))
    with second.connect() as connection:
        connection.send_build(SIMPLE)
        processes.wait_until(
            lambda: b"TRYAGAIN" in move.target.call("INFO", "errorstats"), "the claim is put off"
        )
        if ends:
            move.finish()
        assert connection.reply().expect("ok")["cache"] == "miss"
    wait_for(second, **{"uploads": 1, "errors": 0} if ends else {"uploads": 0, "errors": 2})


def test_doctor_makes_a_round_trip_to_each_shard_and_names_the_one_that_fails(
    store, start_node, tmp_path
):
    node = start_node()
    well = "ok 33% of the keys: a value was written and read back"
    assert shard_lines(node, tmp_path) == {shard.port: well for shard in store.shards}
    assert not any(store.keys("*check*"))

    sound, full, hung = store.shards
    full.call("CONFIG", "SET", "maxmemory", 1)
    lines = shard_lines(node, tmp_path, status=3)
    assert re.match("FAULT .*OOM", lines.pop(full.port)) and set(lines.values()) == {well}
    assert remote(node)["state"].startswith(f"127.0.0.1:{full.port}: ")
    full.call("CONFIG", "SET", "maxmemory", 0)
    wait_for(node, state="ok")

    for shard in sound, full:
        shard.call("CONFIG", "SET", "cluster-require-full-coverage", "no")
    hung.process.send_signal(signal.SIGSTOP)
    lines = shard_lines(node, tmp_path, status=3)
    assert re.match("FAULT .*did not answer", lines.pop(hung.port)) and set(lines.values()) == {
        well
    }
    hung.process.send_signal(signal.SIGCONT)
    wait_for(node, state="ok")


def test_a_node_finds_the_new_primary_when_the_only_server_that_it_used_is_gone(
    start_cluster, start_daemon, tmp_path
):
    cluster = start_cluster(shards=1, replicas=True)
    node = start_daemon(*cluster.flags())
    wait_for(node, state="ok")
    cluster.shards[0].kill()
    wait_for_state(node, f":{cluster.shards[0].port}: ")
    cluster.replicas[0].call("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_for(node, state="ok")
    assert shard_lines(node, tmp_path).keys() == {cluster.replicas[0].port}


def test_a_node_goes_on_when_the_server_in_its_flags_leaves_the_cluster(
    start_cluster, start_daemon, tmp_path
):
    cluster = start_cluster(shards=1, replicas=True)
    [primary], [leaver] = cluster.shards, cluster.replicas
    node = start_daemon(*leaver.flags())
    wait_for(node, state="ok")
    primary.call("CLUSTER", "FORGET", leaver.id)
    leaver.call("CLUSTER", "RESET")
    for _ in range(3):
        assert shard_lines(node, tmp_path).keys() == {primary.port}


@pytest.mark.parametrize("endpoint", ["ip", "hostname", "unknown-endpoint"])
def test_servers_may_be_given_by_address_by_name_or_not_at_all(
    start_cluster, start_daemon, endpoint
):
    options = f"--cluster-announce-hostname localhost --cluster-preferred-endpoint-type {endpoint}"
    cluster = start_cluster(*options.split(), certified="DNS:localhost")
    nodes = [start_daemon(*cluster.flags(host="localhost")) for _ in range(2)]
    for node in nodes:
        wait_for(node, state="ok")
    built = 0
    while not all(cluster.keys("*}")):
        build_on_all(nodes, new_kernel())
        built += 1
    assert compiles(nodes) == built


def test_the_manuals_acl_is_enough_and_without_the_map_results_are_shared_all_the_same(
    store, start_daemon, tmp_path
):
    (tmp_path / "password").write_text("secret")
    flags = *store.flags(host="cupj@127.0.0.1"), "--remote-password", tmp_path / "password"
    extra = manual_acl(r"`(\+cluster.*?)`")

    def allow(*rules):
        for shard in store.shards:
            shard.call("ACL", "SETUSER", "cupj", "reset", ">secret", *manual_acl(), *rules)

    allow(*extra)
    wait_for(start_daemon(*flags), state="ok")
    assert [shard.call("ACL", "LOG") for shard in store.shards] == [[]] * 3
    for missing in extra:
        for shard in store.shards:
            shard.call("ACL", "SETUSER", "cupj", *extra, f"-{missing[1:]}")
        nodes = [start_daemon(*flags) for _ in range(2)]
        for node in nodes:
            wait_for_state(node, missing[1:])
        for _ in range(10):
            build_on_all(nodes, new_kernel())
        assert compiles(nodes) == 10
    allow(*extra)
    wait_for(nodes[0], state="ok")


def test_a_daemon_that_starts_before_the_cluster_uses_all_of_it(tmp_path, start_daemon):
    cluster = Cluster(tmp_path)
    node = start_daemon(*cluster.flags())
    wait_for_state(node, "refused")
    with cluster:
        wait_for(node, state="ok")
        assert len(shard_lines(node, tmp_path)) == 3
