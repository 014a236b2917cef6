"""Daemons that share a store compile a kernel once, and need the store for nothing."""

import os
import re
import signal

import pytest

from harness import processes
from harness.cli import Cli
from harness.daemon import Daemon
from harness.jobs import HungJob
from harness.paths import CUPJD
from harness.sources import CALLEE, CALLER, SIMPLE, new_kernel, stored_number, storing
from harness.store import (
    HAS_TLS,
    Relay,
    Store,
    build_on_all,
    compiles,
    manual_acl,
    remote,
    wait_for,
    wait_for_state,
)
from harness.users import ALICE, connect_as


def test_four_daemons_asked_at_once_make_one_compile(start_node, store):
    nodes = [start_node() for _ in range(4)]
    for count in range(1, 4):
        replies = build_on_all(nodes + nodes, new_kernel())
        assert len({(reply.image, reply["wall_ms"]) for reply in replies}) == 1
        assert compiles(nodes) == count
    assert {reply["cache"] for reply in replies} >= {"miss", "remote"}
    assert [store.call("TTL", name) > 86400 for name in store.call("KEYS", "*")] == [True] * 3


def test_a_remote_hit_lists_the_files_that_it_depends_on(start_node, tmp_path):
    (tmp_path / "h.h").touch()
    first, second = start_node(), start_node()
    source, fields = '#include "h.h"' + SIMPLE, {"files": True, "cwd": str(tmp_path)}
    first.build(source, **fields)
    wait_for(first, uploads=1)
    reply = second.build(source, dependencies=True, **fields)
    assert (reply["cache"], reply["dependencies"]) == ("remote", b"h.h\0")


def test_a_link_travels_too_and_a_remote_hit_stays_on_the_node(start_node, tmp_path):
    first, second = start_node(), start_node("--cache-dir", tmp_path / "cache")
    image = first.build(CALLER, CALLEE).image
    wait_for(first, uploads=3)
    tiers = [second.build(CALLER, CALLEE)["cache"] for _ in range(2)]
    second.restart()
    again = second.build(CALLER, CALLEE)
    assert (*tiers, again["cache"], again.image) == ("remote", "memory", "disk", image)


def test_equal_headers_hit_whatever_their_inodes_and_times(start_node, tmp_path):
    nodes = [start_node() for _ in range(2)]
    results = []
    for number, (node, value) in enumerate([(0, 7), (1, 7), (1, 8), (0, 8)]):
        folder = tmp_path / str(number)
        folder.mkdir()
        with Cli(folder, socket=nodes[node].socket) as cli:
            os.utime(folder / cli.write("v.h", f"#define V {value}\n"), (number, number))
            reply = cli.build(cli.write("k.cu", storing("V", '#include "v.h"')), "--emit", "ptx")
        results.append((reply["cache"], stored_number(reply.ptx)))
        wait_for(nodes[node], uploads=int(number != 1))
    assert results == [("miss", 7), ("remote", 7), ("miss", 8), ("remote", 8)]


def test_users_stay_apart(start_node):
    first, second = start_node(), start_node()
    first.build(SIMPLE)
    wait_for(first, uploads=1)
    with connect_as(ALICE, second) as connection:
        assert connection.build(SIMPLE)["cache"] == "miss"
    assert second.build(SIMPLE)["cache"] == "remote"


def test_when_the_lease_holder_is_killed_one_other_node_takes_over(start_node):
    holder, *others = (start_node("--workers", 1) for _ in range(3))
    with HungJob(holder) as job, others[0].connect() as one, others[1].connect() as other:
        for connection, node in zip((one, other), others, strict=True):
            connection.send_build(job.input)
            wait_for(node, waits=1)
        holder.kill()
        assert one.reply().expect("ok").image == other.reply().expect("ok").image
    assert compiles(others) == 1


def test_a_lease_is_renewed_and_waiting_for_it_has_a_bound(start_node, store):
    holder, other = start_node("--workers", 1), start_node("--job-timeout", 4)
    with HungJob(holder) as job:
        assert other.build(job.input)["cache"] == "miss"
        assert remote(other)["waits"] == 1 and store.call("KEYS", "*:lease")


def test_a_failed_compile_frees_its_lease_and_is_not_shared(start_node, store):
    for node in start_node(), start_node():
        assert node.fail("compile_failed", "nonsense")["cache"] == "miss"
        processes.wait_until(lambda: not store.call("KEYS", "*"), "the lease is gone")


@pytest.mark.parametrize("blow", ["kill", "stop", "flush"])
def test_builds_go_on_when_the_store_is_hit_and_it_is_used_again_after(start_node, store, blow):
    first, second = start_node(), start_node()
    image = first.build(SIMPLE).image
    wait_for(first, uploads=1)
    if blow == "flush":
        store.call("FLUSHALL")
    else:
        store.process.send_signal(signal.SIGKILL if blow == "kill" else signal.SIGSTOP)
    reply = second.build(SIMPLE)
    assert (reply["cache"], reply.image) == ("miss", image)
    assert (remote(second)["state"] == "ok") == (blow == "flush")

    if blow == "kill":
        store.process.wait()
        store.start()
    store.process.send_signal(signal.SIGCONT)
    for node in first, second:
        wait_for(node, state="ok")
    assert {reply["cache"] for reply in build_on_all([first, second], new_kernel())} == {
        "miss",
        "remote",
    }


def test_once_the_store_has_been_late_nothing_more_waits_for_it(start_node, store):
    node = start_node()
    store.process.send_signal(signal.SIGSTOP)
    for _ in range(4):
        node.build(new_kernel())
    assert "in time" in remote(node)["state"] and node.log.count("out of use") == 1
    store.process.send_signal(signal.SIGCONT)
    wait_for(node, state="ok")
    # Each check of the store calls HVALS twice and EXISTS once. Only the first build asked besides.
    calls = dict(re.findall(rb"cmdstat_(\w+):calls=(\d+)", store.call("INFO", "commandstats")))
    assert int(calls[b"hvals"]) - 2 * int(calls[b"exists"]) == 1


def test_a_full_store_is_reported_and_costs_nothing_else(start_node, store, tmp_path):
    node = start_node()
    store.call("CONFIG", "SET", "maxmemory", 1)
    assert node.build(SIMPLE).kernels
    processes.wait_until(lambda: "OOM" in remote(node)["state"], "it reports the store as full")
    with Cli(tmp_path, socket=node.socket) as cli:
        assert "OOM" in cli.run("doctor", status=3).stdout
        assert "cupj_remote_ok 0\n" in cli.run("stats", "--prometheus").stdout
    store.call("CONFIG", "SET", "maxmemory", 0)
    node.build(new_kernel())
    wait_for(node, state="ok")


@pytest.mark.parametrize("change", ["flipped", "cut", "swapped"])
def test_an_altered_entry_is_a_counted_miss_and_is_replaced(start_node, store, change):
    first, second, third = (start_node() for _ in range(3))
    image = first.build(SIMPLE).image
    wait_for(first, uploads=1)
    [name] = store.call("KEYS", "*")
    first.build(new_kernel())
    wait_for(first, uploads=2)
    [other_name] = set(store.call("KEYS", "*")) - {name}
    field, value = store.call("HGETALL", name)
    altered = {
        "flipped": value[:-900] + bytes([value[-900] ^ 1]) + value[-899:],
        "cut": value[:20],
        "swapped": store.call("HVALS", other_name)[0],
    }
    store.call("HSET", name, field, altered[change])

    reply = second.build(SIMPLE)
    assert (reply["cache"], reply.image) == ("miss", image)
    wait_for(second, rejected=1, uploads=1)
    assert third.build(SIMPLE)["cache"] == "remote"


def test_a_node_with_the_wrong_key_takes_nothing_and_spoils_nothing(start_node, store, tmp_path):
    (tmp_path / "wrong").write_text("another key, of a good length")
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + store.key.read_bytes()[:-1] + b"\r\n")
    first, stranger = start_node(), start_node(key=tmp_path / "wrong")
    image = first.build(SIMPLE).image
    wait_for(first, uploads=1)
    reply = stranger.build(SIMPLE)
    assert (reply["cache"], reply.image) == ("miss", image)
    wait_for(stranger, rejected=1, uploads=1)
    with Cli(tmp_path, socket=stranger.socket) as cli:
        assert "--remote-key" in cli.run("doctor", status=3).stdout
    assert start_node(key=tmp_path / "saved").build(SIMPLE)["cache"] == "remote"


@pytest.mark.parametrize("password, state", [("open sesame\r\n", "ok"), ("guess", "WRONGPASS")])
def test_the_password_comes_from_a_file(start_daemon, tmp_path, password, state):
    (tmp_path / "password").write_text(password)
    with Store(tmp_path, password="open sesame") as store:
        node = start_daemon(*store.flags(), "--remote-password", tmp_path / "password")
        processes.wait_until(lambda: remote(node)["state"].startswith(state), "it has tried")
        assert node.build(SIMPLE).kernels and password.strip() not in node.log


def test_after_a_failover_a_node_goes_to_the_new_primary(store, start_daemon, tmp_path):
    (tmp_path / "second").mkdir()
    with Store(tmp_path / "second") as successor, Relay(store.port) as name:
        node = start_daemon(*store.flags(), "--remote", f"redis://127.0.0.1:{name.port}")
        wait_for(node, state="ok")
        store.call("REPLICAOF", "127.0.0.1", successor.port)
        node.build(new_kernel())
        wait_for_state(node, "READONLY")
        name.target = successor.port
        wait_for(node, state="ok")
        uploads = remote(node)["uploads"]
        node.build(new_kernel())
        wait_for(node, uploads=uploads + 1)
        assert successor.call("KEYS", "*")


def flags_of_user(store, path=""):
    (store.folder / "password").write_text("secret")
    address = f"redis://cupj@127.0.0.1:{store.port}{path}"
    password = "--remote-password", store.folder / "password"
    return *store.flags(), "--remote", address, *password


def test_the_manuals_acl_is_enough_and_each_missing_command_is_named(store, start_daemon, tmp_path):
    store.call("ACL", "SETUSER", "cupj", ">secret", *manual_acl())
    first, second = (start_daemon(*flags_of_user(store, "/0")) for _ in range(2))
    for node in first, second:
        wait_for(node, state="ok")
    build_on_all([first, second], SIMPLE)
    assert compiles([first, second]) == 1 and store.call("ACL", "LOG") == []

    store.call("ACL", "SETUSER", "cupj", "-hset")
    first.build(new_kernel())
    wait_for_state(first, "(HSET)")
    with Cli(tmp_path, socket=first.socket) as cli:
        assert "(HSET)" in cli.run("doctor", status=3).stdout
    store.call("ACL", "SETUSER", "cupj", "+hset")
    wait_for(first, state="ok")

    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libnvrtc.so.13").touch()  # a broken toolkit takes no time to load
    for command in (rule[1:] for rule in manual_acl() if rule.startswith("+")):
        store.call("ACL", "SETUSER", "cupj", *manual_acl(), f"-{command}")
        with Daemon(*flags_of_user(store), toolkits=[tmp_path]) as node:
            state = processes.wait_until(
                lambda n=node: (s := remote(n)["state"]) != "connecting" and s, "it has tried"
            )
        assert re.search(rf"['(]{command}[')]", state, re.IGNORECASE)


def test_a_store_that_takes_nothing_is_still_read(start_node, start_daemon, store):
    writer = start_node()
    writer.build(SIMPLE)
    wait_for(writer, uploads=1)
    store.call("ACL", "SETUSER", "cupj", "on", ">secret", "~*", "+hvals")
    reader = start_daemon(*flags_of_user(store))
    wait_for_state(reader, "NOPERM")
    assert reader.build(SIMPLE)["cache"] == "remote"


def test_a_name_too_long_to_look_up_is_reported(store, start_daemon):
    node = start_daemon("--remote", f"redis://{'a' * 300}", "--remote-key", store.key)
    wait_for_state(node, "argument")


def test_the_address_may_name_a_database(store, start_daemon):
    store.call("ACL", "SETUSER", "cupj", ">secret", *manual_acl(), "+select")
    node = start_daemon(*flags_of_user(store, "/3"))
    wait_for(node, state="ok")
    node.build(SIMPLE)
    wait_for(node, uploads=1)
    assert re.findall(rb"db\d+", store.call("INFO", "keyspace")) == [b"db3"]
    wait_for_state(start_daemon(*flags_of_user(store, "/99")), "out of range")


@pytest.mark.parametrize(
    "address, key, cause",
    [
        ("redis://:hunter2@127.0.0.1", True, "--remote-password"),
        ("127.0.0.1:6379", True, "redis://"),
        ("redis://127.0.0.1:99999", True, "PORT"),
        ("redis://127.0.0.1:1/cache", True, "DATABASE"),
        ("redis://127.0.0.1:1", False, "--remote-key"),
        *([] if HAS_TLS else [("rediss://127.0.0.1:1", True, "TLS")]),
    ],
)
def test_flags_that_cannot_work_are_refused_at_start(store, tmp_path, address, key, cause):
    flags = ["--remote", address, *(["--remote-key", store.key] if key else [])]
    done = processes.run(CUPJD, "--socket", "socket", *flags, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr and "hunter2" not in done.stderr


def test_a_store_that_hangs_up_on_idle_clients_is_never_out_of_use(store, start_node):
    first, second = start_node(), start_node()
    first.build(SIMPLE)
    wait_for(first, uploads=1)
    store.call("CONFIG", "SET", "timeout", 1)
    ours = set(re.findall(rb"\bid=\d+ ", store.call("CLIENT", "LIST")))
    processes.wait_until(
        lambda: not any(each in store.call("CLIENT", "LIST") for each in ours), "it has hung up"
    )
    assert second.build(SIMPLE)["cache"] == "remote" and "out of use" not in second.log
