"""What releases stored still opens.

Each folder in stored/ has what the release of that commit wrote under --share-users, with the
wheels of CUDA 13.0 and 12.9: its disk cache, its entries in the fleet, and a record file.
builds.json has the requests that it was sent, and what it replied. None of it may be changed to
follow the code.
"""

import base64
import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness import preload, toolkits
from harness.cli import Cli
from harness.sources import BULK, stored_number, storing
from harness.store import Store, wait_for

STORED = Path(__file__).with_name("stored")
FLEET_KEY = "not a secret: " + "0123456789abcdef" * 2
HEADERS = {
    "n.h": "#define N 7\n",
    "big.h": BULK + "#define JOIN(a, b) a##b\nconstexpr int n = sizeof JOIN(__BASE, _FILE__);\n",
}
# A later fix could change each of the others.
STILL_SERVED = {"aa3574d": {"link"}, "60612cd": {"link", "compile"}}


@pytest.fixture(params=STILL_SERVED)
def commit(request):
    return request.param


@pytest.fixture
def start(start_daemon, tmp_path):
    for name, text in HEADERS.items():
        (tmp_path / name).write_text(text)
    releases = [toolkits.release("13.0"), toolkits.cuda12()]
    return lambda *flags: start_daemon("--share-users", *flags, toolkits=releases)


def assert_serves_what_is_sound(daemon, commit, tier, folder):
    replies = {}
    for name, stored in json.loads((STORED / commit / "builds.json").read_text()).items():
        request = {"arch": "sm_90", "files": True, "cwd": str(folder)} | stored["request"]
        with daemon.connect() as connection:
            reply = replies[name] = connection.call("build", **request)
        assert reply["cache"] == (tier if name in STILL_SERVED[commit] else "miss"), name
        if name in STILL_SERVED[commit]:
            code = hashlib.sha256(b"".join(image["data"] for image in reply["images"]))
            assert (code.hexdigest(), reply["wall_ms"]) == (stored["sha256"], stored["wall_ms"])

    if commit == "aa3574d":
        assert "twice" in replies["link of a symbol defined twice"].explanation
        assert "kernel" in replies["link of joined fatbins"].kernels
    else:
        images = replies["compile over a precompiled header"]["images"]
        [ptx] = [image["data"].decode() for image in images if image["type"] == "ptx"]
        assert stored_number(ptx) == len("k.cu\0")


def test_its_disk_cache_opens(commit, start, tmp_path):
    shutil.copy(STORED / commit / "cache.sqlite", tmp_path)
    daemon = start("--cache-dir", tmp_path)
    assert_serves_what_is_sound(daemon, commit, "disk", tmp_path)
    disk = daemon.stats()["disk"]
    assert (disk["state"], disk["damaged"]) == ("ok", 0)


def test_what_it_stored_is_exported_once_it_has_been_used(start_daemon, tmp_path):
    """Until then nobody knows its name. Today's release stores the same, but for that table."""
    daemon = start_daemon("--cache-dir", tmp_path)
    daemon.build(storing(1))
    daemon.stop()
    with closing(sqlite3.connect(tmp_path / "cache.sqlite")) as database:
        database.executescript("DROP TRIGGER drop_name; DROP TABLE names")
    daemon.start()
    with Cli(tmp_path, socket=daemon.socket) as cli:
        assert "1 results of an earlier release are left out" in cli.run("export", "all").stderr
        assert daemon.build(storing(1))["cache"] == "disk"
        daemon.restart()
        assert cli.run("export", "all").stderr.startswith("exported 1 result,")


def test_its_entries_in_the_fleet_open(commit, start, tmp_path):
    with Store(tmp_path) as store:
        store.key.write_text(FLEET_KEY)
        for key, words in json.loads((STORED / commit / "fleet.json").read_text()).items():
            store.call("HSET", key, *map(base64.b64decode, words))
        daemon = start(*store.flags())
        wait_for(daemon, state="ok")
        assert_serves_what_is_sound(daemon, commit, "remote", tmp_path)
        assert daemon.stats()["remote"]["rejected"] == 0


def test_its_record_warms_a_daemon(commit, start, tmp_path):
    daemon = start()
    with Cli(tmp_path, socket=daemon.socket) as cli:
        said = cli.run("warm", STORED / commit / "job.record").stderr
    assert "1 built, 0 already there, 0 skipped" in said
    nvrtc = toolkits.nvrtc_of(toolkits.release("13.0"))
    _, routes = preload.run_answers(daemon, [preload.compiling(storing(7))], nvrtc)
    assert routes == ["by the daemon (memory)"]
