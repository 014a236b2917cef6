"""Containers of one uid are apart, and those with one secret share. Each has real namespaces."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from harness import preload, processes, toolkits, users
from harness.cli import Cli
from harness.daemon import Daemon
from harness.jobs import HungJob
from harness.paths import CUPJD, REPOSITORY
from harness.preload import compiling
from harness.programs import HIT, MISS
from harness.sources import SIMPLE, new_kernel, ptx_holding, stored_number, storing
from harness.store import Store, wait_for
from harness.users import ALICE, BOB, SERVICE
from harness.wire import FILE, STAMP, TENANT_TRUST, encode

SECRET, OTHER_SECRET = "a secret of 16 bytes or more", "and another such secret"


class Container(Cli):
    """A PID namespace with a /proc of its own, in which each command is a new process."""

    def __init__(self, daemon, folder, secret=None):
        command = [*users.in_pid_namespace(), "--kill-child", "sleep", "infinity"]
        self._keeper = subprocess.Popen(command)
        init = processes.wait_until(self._init, "the container runs")
        enter = "nsenter", f"--target={init}", "--pid", "--mount", f"--wd={folder}"
        super().__init__(folder, socket=daemon.socket, wrapper=enter)
        self.variables |= {**preload.sanitizer_variables(), "CUPJ_DEBUG": 1}
        if secret:
            self.variables["CUPJ_TENANT_FILE"] = self.sandbox / "secret"
            self.variables["CUPJ_TENANT_FILE"].write_text(secret)

    def _init(self):
        children = processes.children(self._keeper.pid)
        return next((pid for pid in children if processes.command_of(pid)[:1] == ["sleep"]), None)

    def __exit__(self, *_):
        self._keeper.kill()
        self._keeper.wait()
        super().__exit__()

    def assemble(self, *flags):
        self.write("k.ptx", ptx_holding(1))
        return self.run("run", *flags, "--", toolkits.ptxas_program(), "-arch=sm_90", "k.ptx")

    def hits(self):
        """Whether a build is a hit, and whether a run of ptxas is."""
        built = self.build(self.write("k.cu", SIMPLE)).expect("ok")
        [route] = preload.routes(self.assemble().stderr)
        return built["cache"] != "miss", route != MISS

    def entries(self):
        return self.json("stats")["user"]["entries"]


NONE, BOTH = (False, False), (True, True)


@pytest.fixture
def container(tmp_path):
    with ExitStack() as all_of_them:
        yield lambda daemon, secret=None: all_of_them.enter_context(
            Container(daemon, tmp_path, secret)
        )


def test_a_containers_ranks_share_and_no_other_reads_lists_or_clears_theirs(
    start_daemon, container
):
    daemon = start_daemon()
    mine, theirs = container(daemon), container(daemon)
    assert daemon.build(SIMPLE)["cache"] == "miss"  # by the same uid, on the node
    assert (mine.hits(), mine.hits(), mine.entries()) == (NONE, BOTH, 2)
    assert theirs.entries() == 0
    theirs.run("clear")
    assert (theirs.hits(), mine.hits()) == (NONE, BOTH)
    mine.run("clear")
    assert (theirs.hits(), mine.hits(), daemon.build(SIMPLE)["cache"]) == (BOTH, NONE, "memory")


def test_a_container_sees_no_job_of_another_and_cannot_stop_the_daemon(start_daemon, container):
    daemon = start_daemon()
    inside = container(daemon)
    with HungJob(daemon):
        assert "hung.cu" in str(daemon.stats())
        assert "hung.cu" not in inside.run("stats", "--json").stdout
    assert inside.run("stop", status=None).returncode != 0
    daemon.call("ping")


PLANT = """import sys
from harness.wire import Connection
fields = {"program": "ptxas", "command": b"words", "source": b"text"}
with Connection(sys.argv[1]) as connection:
    connection.introduce()
    reply = connection.run_program(fields, sys.argv[2].encode()).expect("ok")
    print(reply.get("outputs", {}).get("code", b"run here").decode())
"""


def test_what_a_container_plants_reaches_only_itself(start_daemon, container):
    daemon = start_daemon("--share-users")

    def offer(inside, code):
        environment = processes.clean_environment(PYTHONPATH=REPOSITORY / "tests")
        command = *inside.wrapper, sys.executable, "-c", PLANT, daemon.socket, code
        return processes.output_of(*command, env=environment).strip()

    planter, victim = container(daemon), container(daemon)
    assert [offer(planter, "planted"), offer(planter, "")] == ["run here", "planted"]
    assert [offer(victim, "honest"), offer(victim, "")] == ["run here", "honest"]


def test_containers_with_one_tenant_file_share_through_a_restart_and_the_fleet(
    start_daemon, container, tmp_path
):
    with Store(tmp_path) as store:
        here = start_daemon(*store.flags(), "--cache-dir", tmp_path / "cache")
        there = start_daemon(*store.flags())
        for node in here, there:
            wait_for(node, state="ok")
        assert container(here, SECRET).hits() == NONE
        wait_for(here, uploads=2)
        assert container(there, SECRET).hits() == BOTH
        assert container(there, OTHER_SECRET).hits() == container(there).hits() == NONE
    here.restart()
    assert container(here, SECRET).hits() == BOTH
    assert SECRET not in here.log
    assert not [path for path in tmp_path.glob("cache/*") if SECRET.encode() in path.read_bytes()]


def test_a_secret_is_one_tenant_whatever_the_uid(start_daemon):
    daemon, text = start_daemon(), new_kernel()

    def tier(uid, secret):
        with users.connect_as(uid, daemon) as connection:
            if secret:
                connection.call("tenant", secret=secret.encode()).expect("ok")
            return connection.build(text).expect("ok")["cache"]

    tiers = [tier(ALICE, SECRET), tier(BOB, SECRET), tier(ALICE, None), tier(BOB, OTHER_SECRET)]
    assert tiers == ["miss", "memory", "miss", "miss"]


def test_a_stamp_of_one_tenants_stands_for_no_file_of_anothers(start_daemon):
    """Two containers may well have the same device, inode and times."""
    daemon = start_daemon()
    stamp = STAMP.pack(FILE, TENANT_TRUST, 1, 2, len("#define N 1"), 4, 5)
    for number, secret in enumerate([SECRET, OTHER_SECRET]):
        with daemon.connect() as connection:
            connection.call("tenant", secret=secret.encode()).expect("ok")
            text = storing("N", before='#include "/n.h"')
            connection.send_build(text, emit="ptx", files=True, cwd="/")
            while "ask" in (message := connection.receive()):
                paths = message["paths"].split(b"\0")[:-1]
                answer = {"stamps": b"".join(stamp if p == b"/n.h" else bytes(48) for p in paths)}
                if message["want"] == "contents":
                    answer["contents"] = b"#define N %d" % number * paths.count(b"/n.h")
                connection.send_bytes(encode({"op": "answer", "ask": message["ask"], **answer}))
            assert stored_number(message.expect("ok").ptx) == number


def test_each_container_is_served_the_nvrtc_that_it_brought(start_daemon, container):
    daemon = start_daemon("--program-results", "off", toolkits=[toolkits.release("12.8")])
    nvrtc = toolkits.nvrtc_of(toolkits.release("12.1"))
    for inside in container(daemon), container(daemon):
        assert inside.json("stats")["brought"] == []
        inside.variables["LD_LIBRARY_PATH"] = nvrtc.parent
        done = inside.run("run", "--require", "--", *preload.caller([compiling(SIMPLE)], nvrtc))
        assert preload.routes(done.stderr) == ["by the daemon (miss)"]
        assert len(inside.json("stats")["brought"]) == 1


def test_a_client_that_shows_no_namespace_shares_with_nobody(start_daemon, container):
    daemon = start_daemon()
    inside = container(daemon)
    request = {"id": 1, "op": "build", "arch": "sm_90", "inputs": [{"data": SIMPLE}]}
    for _ in range(2):
        talk = *inside.wrapper, "socat", "-t100", "-", f"UNIX-CONNECT:{daemon.socket}"
        reply = processes.output_of(*talk, input=json.dumps(request) + "\n", errors="replace")
        assert json.loads(reply.splitlines()[0])["cache"] == "miss"


def test_a_containers_summary_says_how_to_keep_its_results(daemon, container):
    assert "--tenant FILE" in container(daemon).assemble("--summary").stderr
    assert "--tenant" not in container(daemon, SECRET).assemble("--summary").stderr


@pytest.mark.parametrize(
    "saved", [SECRET + " \n\n", SECRET + "\r\n", "\ufeff" + SECRET], ids=["blanks", "CRLF", "BOM"]
)
def test_a_tenant_file_means_the_same_however_it_was_saved(start_daemon, container, saved):
    daemon = start_daemon()
    container(daemon, SECRET).assemble()
    inside = container(daemon)
    done = inside.assemble("--tenant", inside.write("secret", saved))
    assert preload.routes(done.stderr) == [HIT]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("short", "under 16 bytes"), ("absent", "No such file"), (".", "not a regular file")],
)
def test_a_bad_tenant_file_is_refused_with_its_cause(cli, name, cause):
    cli.write("short", "15 bytes only..\n")
    assert cause in cli.run("run", "--tenant", name, "--", "touch", "ran", status=2).stderr
    assert not (cli.folder / "ran").exists()


def test_the_daemon_refuses_a_short_secret_and_a_late_one(daemon):
    with daemon.connect() as connection:
        assert "16" in connection.call("tenant", secret=b"short").expect("bad_request").explanation
    with daemon.connect() as connection:
        connection.call("ping")
        connection.call("tenant", secret=SECRET.encode()).expect("bad_request")


def test_uids_that_the_daemons_namespace_does_not_map_are_not_one_user(start_daemon):
    daemon = start_daemon(program=(*users.in_user_namespace(), CUPJD))
    for uid in ALICE, BOB:
        with users.connect_as(uid, daemon) as connection:
            assert connection.build(SIMPLE).expect("ok")["cache"] == "miss"


def test_root_stops_a_daemon_that_cannot_see_its_process(public):
    hidden = users.with_mount("-t", "proc", "-o", "hidepid=2", "proc", "/proc")
    daemon = Daemon(program=(*hidden, *users.as_user(SERVICE), public / "bin/cupjd"))
    os.chown(daemon.folder, SERVICE, SERVICE)
    with daemon:
        daemon.call("stop")
        assert daemon.process.wait(processes.PATIENCE_SECONDS) == 0
