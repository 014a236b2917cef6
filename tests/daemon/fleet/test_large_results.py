"""Results as large as JAX and Inductor make them travel in parts."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import processes
from harness.cluster import Cluster
from harness.store import Relay, remote, wait_for

MIB = 1 << 20
LARGE = random.Random(1).randbytes(20 * MIB + 1)
FIELDS = {"program": "jax", "command": b"words", "source": b"text"}


def run(node, code=b"made anew", **fields):
    with node.connect() as connection:
        reply = connection.run_program(FIELDS | fields, code).expect("ok")
    return reply["cache"], reply.get("outputs", {}).get("code")


def upload(node, code=LARGE):
    uploads = remote(node)["uploads"]
    assert run(node, code)[0] == "miss"
    wait_for(node, uploads=uploads + 1)


@pytest.mark.parametrize("size", [16 * MIB - 4096, 16 * MIB, 130 * MIB])
def test_another_node_gets_it_whole_and_all_of_it_expires(start_node, store, size):
    code = (LARGE * 7)[:size]
    upload(start_node(), code)
    assert run(start_node()) == ("remote", code)
    names = store.call("KEYS", "*")
    assert len(names) == (1 if size < 16 * MIB else size // MIB + 2)
    assert all(store.call("TTL", name) > 86400 for name in names)


def test_its_parts_spread_over_a_cluster(start_daemon, tmp_path):
    with Cluster(tmp_path) as cluster:
        first, second = (start_daemon(*cluster.flags()) for _ in range(2))
        upload(first, LARGE * 2)
        assert run(second) == ("remote", LARGE * 2) and all(cluster.keys("*:part:*"))


@pytest.mark.parametrize(
    "harm, rejected", [("evicted", 0), ("cut", 0), ("flipped", 1), ("size", 1)]
)
def test_a_harmed_one_is_a_miss_and_is_replaced(start_node, store, harm, rejected):
    upload(start_node())
    [part], [results] = store.call("KEYS", "*:part:*:7"), store.call("KEYS", "*}")
    field, reference = store.call("HGETALL", results)
    store.call(
        *{
            "evicted": ("DEL", part),
            "cut": ("SET", part, "short"),
            "flipped": ("SETBIT", part, 9, 1 - store.call("GETBIT", part, 9)),
            "size": ("HSET", results, field, reference[:-1] + b"\x7f"),
        }[harm]
    )
    second = start_node()
    upload(second, LARGE[::-1])
    assert remote(second)["rejected"] == rejected
    assert run(start_node()) == ("remote", LARGE[::-1])


def test_a_store_with_too_little_room_is_left_empty(start_node, store):
    node = start_node()
    store.call("CONFIG", "SET", "maxmemory", 12 * MIB)
    assert run(node, LARGE)[0] == "miss"
    processes.wait_until(lambda: remote(node)["errors"], "a part is refused")
    processes.wait_until(lambda: not store.call("KEYS", "*"), "the parts and the lease are gone")
    wait_for(node, state="ok", uploads=0)


def test_an_upload_to_a_full_store_leaves_the_parts_of_others(start_node, store):
    upload(start_node())
    node = start_node()
    wait_for(node, state="ok")
    store.call("CONFIG", "SET", "maxmemory", 12 * MIB)
    store.call("ACL", "SETUSER", "default", "-get")
    assert run(node, LARGE)[0] == "miss"
    node.stop()
    store.call("ACL", "SETUSER", "default", "+get")
    store.call("CONFIG", "SET", "maxmemory", 0)
    assert run(start_node()) == ("remote", LARGE)


def test_other_nodes_wait_for_an_upload_that_outlasts_a_lease(start_node, store):
    code = LARGE * 4
    with Relay(store.port, bytes_a_second=20 * MIB) as slow:
        first, second = start_node("--remote", f"redis://127.0.0.1:{slow.port}"), start_node()
        assert run(first, code)[0] == "miss"
        assert run(second) == ("remote", code)


def test_a_daemon_that_is_told_to_stop_finishes_its_upload(start_node):
    first = start_node()
    assert run(first, LARGE)[0] == "miss"
    first.stop()
    assert run(start_node()) == ("remote", LARGE)


def test_ranks_that_ask_together_download_it_once(start_node, store):
    upload(start_node())
    with Relay(store.port, bytes_a_second=20 * MIB) as slow, ThreadPoolExecutor(8) as ranks:
        node = start_node("--remote", f"redis://127.0.0.1:{slow.port}")
        assert {code for _, code in ranks.map(run, [node] * 8)} == {LARGE}
    assert store.counts()["total_net_output_bytes"] < 2 * len(LARGE)


def test_a_burst_that_outruns_the_link_is_all_uploaded(start_node, store):
    with Relay(store.port, bytes_a_second=60 * MIB) as slow, ThreadPoolExecutor(16) as ranks:
        node = start_node("--remote", f"redis://127.0.0.1:{slow.port}")
        list(ranks.map(lambda rank: run(node, LARGE[: 7 * MIB], source=b"%d" % rank), range(16)))
        wait_for(node, uploads=16, errors=0)


def test_the_wait_behind_other_downloads_is_no_outage(start_node, store):
    code, sources, first = LARGE[: 7 * MIB], [b"%d" % rank for rank in range(8)], start_node()
    for source in sources:
        run(first, code, source=source)
    wait_for(first, uploads=8)
    with Relay(store.port, bytes_a_second=20 * MIB) as slow, ThreadPoolExecutor(8) as ranks:
        node = start_node("--remote", f"redis://127.0.0.1:{slow.port}")
        assert set(ranks.map(lambda source: run(node, source=source), sources)) == {
            ("remote", code)
        }


def test_a_download_ends_with_the_jobs_time(start_node, store):
    upload(start_node(), LARGE * 3)
    with Relay(store.port, bytes_a_second=20 * MIB) as slow:
        node = start_node("--remote", f"redis://127.0.0.1:{slow.port}", "--job-timeout", 1)
        assert run(node)[0] == "miss"


def test_a_node_that_cannot_reach_a_shard_leaves_the_parts_of_others(start_daemon, tmp_path):
    with Cluster(tmp_path) as cluster:
        upload(start_daemon(*cluster.flags()), LARGE * 2)
        before = cluster.keys("*:part:*")
        refusing = next(shard for shard in cluster.shards if not shard.call("KEYS", "*}"))
        second = start_daemon(*cluster.flags())
        wait_for(second, state="ok")
        refusing.call("ACL", "SETUSER", "default", "-get", "-set")
        assert run(second, LARGE * 2)[0] == "miss"
        second.stop()
        assert list(map(set, cluster.keys("*:part:*"))) == list(map(set, before))
