"""What an earlier release stored still opens. These are format 1, spelled out: they must not be
changed to follow the code. Keys depend on the toolkit, so a daemon is asked for one."""

import hashlib
import hmac
import sqlite3
import struct
from contextlib import closing

import pytest

from harness.store import Store

SOURCE = {"name": "old.cu", "data": '#include "old.h"', "names": ["k"]}
HEADER = b"__global__ void k() {}\n"
SCHEMA = """
PRAGMA auto_vacuum = FULL; PRAGMA application_id = 0x6375706A; PRAGMA user_version = 1;
CREATE TABLE entries (id INTEGER PRIMARY key, key BLOB, variant BLOB, scope INTEGER, used INTEGER);
CREATE UNIQUE INDEX by_key ON entries (key, variant);
CREATE INDEX by_use ON entries (used);
CREATE TABLE bodies (id INTEGER PRIMARY key, checksum BLOB, body BLOB);
CREATE TRIGGER drop_body AFTER DELETE ON entries BEGIN DELETE FROM bodies WHERE id = old.id; END;
"""


def counted(data):
    return struct.pack("<Q", len(data)) + data


def sized(data):
    return counted(data) + b"\0"


def sha256(data):
    return hashlib.sha256(data).digest()


MANIFEST = b"".join(
    [bytes(4), sized(b""), sized(b"old.h\0"), struct.pack("<IIIQq", 1, 1, 0, len(HEADER), 0)]
) + sha256(HEADER)
TEXTS = [b"", b"", b"an old log", b"an old cubin", b"", b"", b"", b""]
OUTCOME = struct.pack("<IIIQ", 0, 0, 0, 1500) + b"".join(map(sized, TEXTS))
BODY = MANIFEST + OUTCOME + struct.pack("<I", 1) + sized(b"_Z1kv")


def build(daemon, folder):
    (folder / "old.h").write_bytes(HEADER)
    return daemon.build(SOURCE, files=True, cwd=str(folder))


def key_of_the_source(start_daemon, folder):
    daemon = start_daemon("--cache-dir", folder / "other", "--share-users")
    build(daemon, folder)
    daemon.stop()
    with closing(sqlite3.connect(folder / "other/cache.sqlite")) as database:
        [[key]] = database.execute("SELECT key FROM entries")
    return key


def assert_serves_the_old_entry(daemon, folder, tier):
    reply = build(daemon, folder)
    assert (reply["cache"], reply["wall_ms"], reply["log"]) == (tier, 1.5, "an old log")
    assert (reply.image, reply["names"]) == (b"an old cubin", {"k": "_Z1kv"})


def test_a_disk_cache_of_format_1_is_served(start_daemon, tmp_path):
    key = key_of_the_source(start_daemon, tmp_path)
    with closing(sqlite3.connect(tmp_path / "cache.sqlite")) as database, database:
        database.executescript(SCHEMA)
        database.execute("INSERT INTO entries VALUES (1, ?, ?, -1, 1)", (key, sha256(MANIFEST)))
        database.execute("INSERT INTO bodies VALUES (1, ?, ?)", (sha256(key + counted(BODY)), BODY))
    daemon = start_daemon("--cache-dir", tmp_path, "--share-users")
    assert_serves_the_old_entry(daemon, tmp_path, "disk")


@pytest.mark.parametrize("is_in_parts", [False, True])
def test_a_fleet_entry_of_format_1_is_served(start_daemon, tmp_path, is_in_parts):
    key = key_of_the_source(start_daemon, tmp_path)

    def sign(what, content):
        signed = sha256(counted(what) + key + counted(content))
        return hmac.digest(store.key.read_bytes().strip(), signed, "sha256")

    with Store(tmp_path) as store:
        signature = sign(b"cupj:1", BODY)
        value = signature + BODY
        if is_in_parts:
            store.call("SET", f"cupj:1:part:{signature.hex()}:0", BODY)
            reference = signature + struct.pack("<Q", len(BODY))
            value = sign(b"cupj:1:reference", reference) + reference
        store.call("HSET", f"cupj:1:{{{key.hex()}}}", "any field", value)
        daemon = start_daemon(*store.flags(), "--share-users")
        assert_serves_the_old_entry(daemon, tmp_path, "remote")


def test_a_record_file_of_format_1_is_replayed(cli):
    source = '#include "h"\ntemplate <int> __global__ void NAME() {}'
    items = [(6, "emit", "cubin"), (0, "old.cu", source), (1, "", "cuda"), (2, "", "-DNAME=old")]
    items += [(3, "h", ""), (4, "", "old<1>"), (5, "", "sm_90"), (7, "max_registers", "32")]
    log = b"".join(
        struct.pack("<I", t) + sized(k.encode()) + sized(v.encode()) for t, k, v in items
    )
    checksum = 0xCBF29CE484222325
    for byte in log:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    entry = b"\n\xc5\x9bjob\xff\n" + struct.pack("<Q", checksum) + sized(log)
    said = cli.run("warm", cli.write("record", b"cupj record 1\n" + entry)).stderr
    assert "1 built, 0 already there, 0 skipped" in said
