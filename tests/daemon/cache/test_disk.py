"""The cache on disk: it outlives the daemon, keeps its bound, and never costs more than a miss."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from harness import processes, users
from harness.paths import CUPJD
from harness.sources import BROKEN, SIMPLE, new_kernel, source, stored_number, storing

KIB = 1024


@pytest.fixture
def database(tmp_path):
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache/cache.sqlite"


@pytest.fixture
def start(start_daemon, database):
    return lambda *flags, **options: start_daemon("--cache-dir", database.parent, *flags, **options)


@pytest.fixture
def stopped_daemon(start):
    """It has left SIMPLE on disk."""
    daemon = start()
    daemon.build(SIMPLE)
    daemon.stop()
    return daemon


def bulky_kernel(size):
    """Its cubin has about `size` bytes."""
    return f"__device__ char table[{size}] = {{1}};{new_kernel()}"


def execute(database, statement):
    with closing(sqlite3.connect(database, isolation_level=None)) as opened:
        return opened.execute(statement).fetchall()


def wait_for_disk_state(daemon, words):
    processes.wait_until(lambda: words in daemon.stats()["disk"]["state"], f"the disk is {words}")


def tiers(daemon, *texts):
    return [daemon.build(text)["cache"] for text in texts]


def test_a_result_outlives_the_daemon_and_an_error_does_not(start, database):
    daemon = start()
    built = daemon.build(SIMPLE)
    daemon.attempt(BROKEN)
    daemon.restart()
    kept = daemon.build(SIMPLE)
    assert (kept["cache"], kept["images"]) == ("disk", built["images"])
    assert daemon.fail("compile_failed", BROKEN)["cache"] == "miss"
    assert database.stat().st_mode & 0o077 == 0


def test_a_header_edited_while_the_daemon_was_down_is_seen(start, tmp_path):
    def build_with(value):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        text = storing("VALUE", before='#include "value.h"')
        reply = daemon.build(source(text), emit="ptx", files=True, cwd=str(tmp_path))
        return reply["cache"], stored_number(reply.ptx)

    daemon = start()
    build_with(1)
    daemon.restart()
    assert build_with(2) == ("miss", 2)
    assert build_with(1) in [("disk", 1), ("memory", 1)]


def test_the_file_keeps_its_bound_and_the_least_recently_used_leave(start, database):
    daemon = start("--cache-size", "512K")
    favourite, forgotten, *others = [bulky_kernel(100 * KIB) for _ in range(8)]
    for text in forgotten, *others:
        daemon.build(favourite)
        daemon.build(text)
    daemon.restart()
    assert 256 * KIB < sum(path.stat().st_size for path in database.parent.iterdir()) <= 512 * KIB
    assert tiers(daemon, favourite, others[-1], forgotten) == ["disk", "disk", "miss"]


def test_a_damaged_entry_is_counted_and_built_again(stopped_daemon, database):
    name = b".text.kernel"
    database.write_bytes(database.read_bytes().replace(name, name.upper()))
    stopped_daemon.start()
    reply = stopped_daemon.build(SIMPLE)
    assert (reply["cache"], name in reply.image) == ("miss", True)
    assert stopped_daemon.stats()["disk"]["damaged"] == 1


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"no database" * 1000, id="replaced"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut short"),
        pytest.param(lambda data: data[: 4 * KIB].ljust(len(data), b"\xff"), id="overwritten"),
    ],
)
def test_a_damaged_database_costs_one_recompile(stopped_daemon, database, damage):
    database.write_bytes(damage(database.read_bytes()))
    stopped_daemon.start()
    assert tiers(stopped_daemon, SIMPLE) == ["miss"]
    assert "damaged" in stopped_daemon.log
    stopped_daemon.restart()
    assert tiers(stopped_daemon, SIMPLE) == ["disk"]


def test_on_a_full_disk_it_says_so_goes_on_from_memory_and_recovers(start, database):
    small_disk = users.with_mount("-t", "tmpfs", "-o", "size=256k", "tmpfs", database.parent)
    daemon = start(program=(*small_disk, CUPJD))
    too_big = bulky_kernel(300 * KIB)
    assert tiers(daemon, too_big, too_big) == ["miss", "memory"]
    wait_for_disk_state(daemon, "full")
    assert "full" in daemon.log
    daemon.build(SIMPLE)
    wait_for_disk_state(daemon, "ok")


def test_a_file_size_limit_is_survived_like_a_full_disk(start):
    daemon = start(program=("prlimit", f"--fsize={256 * KIB}", CUPJD))
    for text in [bulky_kernel(100 * KIB) for _ in range(3)]:
        assert tiers(daemon, text, text) == ["miss", "memory"]
    processes.wait_until(lambda: "going on from memory" in daemon.log, "the daemon says so")


def test_on_a_read_only_disk_it_says_so_and_serves_what_is_there(stopped_daemon, start, database):
    read_only = users.with_mount("--bind", "-o", "ro", database.parent, database.parent)
    daemon = start(program=(*read_only, CUPJD))
    text = new_kernel()
    assert tiers(daemon, SIMPLE, text, text) == ["disk", "miss", "memory"]
    wait_for_disk_state(daemon, "readonly")
    assert "going on from memory" in daemon.log


def test_a_newer_format_is_left_untouched(stopped_daemon, start, database):
    def files():
        return {path: path.read_bytes() for path in database.parent.iterdir()}

    execute(database, "PRAGMA user_version = 2")
    before = files()
    daemon = start()
    assert tiers(daemon, SIMPLE, SIMPLE) == ["miss", "memory"]
    wait_for_disk_state(daemon, "newer format")
    daemon.call("clear")
    daemon.stop()
    assert files() == before


def wait_for_entries(daemon, count):
    processes.wait_until(lambda: daemon.stats()["disk"]["entries"] == count, f"{count} are stored")


def with_one_entry(daemon):
    daemon.build(new_kernel())
    wait_for_entries(daemon, 1)
    return daemon


def test_two_daemons_of_one_user_share_the_cache(start):
    first, second = start(), start()
    one, other = new_kernel(), new_kernel()
    first.build(one)
    wait_for_entries(first, 1)
    second.build(other)
    wait_for_entries(second, 2)
    assert tiers(second, one) + tiers(first, other) == ["disk", "disk"]
    assert [daemon.stats()["disk"]["state"] for daemon in (first, second)] == ["ok", "ok"]


@pytest.mark.parametrize("remove", [os.unlink, lambda file: shutil.rmtree(file.parent)])
def test_a_cache_that_was_removed_is_made_again(start, database, remove):
    daemon = with_one_entry(start())
    remove(database)
    daemon.build(SIMPLE)
    daemon.restart()
    assert tiers(daemon, SIMPLE) == ["disk"]


def test_a_disk_that_stalls_is_passed_over_until_it_answers_and_keeps_no_exit_waiting(
    start, database
):
    """Opening a FIFO waits as a frozen disk does."""
    daemon = start()
    wait_for_disk_state(daemon, "ok")
    for ending in "it answers", "the daemon exits":
        os.mkfifo(database.with_name("fifo"))
        database.with_name("fifo").replace(database)
        text = new_kernel()
        assert tiers(daemon, text, text, new_kernel()) == ["miss", "memory", "miss"]
        assert "stalled" in daemon.stats()["disk"]["state"] and "stalled" in daemon.log
        if ending == "it answers":
            with open(database, "w"):
                database.unlink()
            wait_for_disk_state(daemon, "ok")
            wait_for_entries(daemon, 2)
    daemon.stop()


def test_another_daemon_that_stands_still_with_the_lock_costs_only_a_wait(start, database):
    daemon = with_one_entry(start())
    with closing(sqlite3.connect(database, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert tiers(daemon, SIMPLE) == ["miss"]
        wait_for_disk_state(daemon, "stalled")
    wait_for_entries(daemon, 2)


def test_more_signals_while_the_last_result_waits_for_the_disk_still_end_in_0(start, database):
    daemon = with_one_entry(start())
    with closing(sqlite3.connect(database, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        daemon.build(SIMPLE)
        daemon.process.terminate()
        processes.wait_until(
            lambda: not processes.children(daemon.pid), "only the disk is waited for"
        )
        daemon.stop()


def test_a_cache_far_over_a_new_bound_shrinks_while_builds_go_on(stopped_daemon, start, database):
    numbers = "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)"
    execute(database, f"{numbers} INSERT INTO entries SELECT i, randomblob(32), '', 0, -i FROM n")
    execute(database, f"{numbers} INSERT INTO bodies SELECT i, '', zeroblob(400) FROM n")
    daemon = start("--cache-size", "1M")
    assert tiers(daemon, SIMPLE, new_kernel()) == ["disk", "miss"]
    assert daemon.stats()["disk"]["entries"] > 2000
    processes.wait_until(lambda: daemon.stats()["disk"]["bytes"] <= 1024 * KIB, "it has shrunk")


def test_clear_reaches_the_disk(stopped_daemon):
    stopped_daemon.start()
    stopped_daemon.call("clear")
    stopped_daemon.restart()
    assert tiers(stopped_daemon, SIMPLE) == ["miss"]
