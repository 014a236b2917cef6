"""Results move in a file: export, import, run --export and run --seed."""

import fcntl
import os
import random
import re
import signal
import struct
import subprocess
import sys
from contextlib import ExitStack

import pytest

from harness import preload, processes, toolkits, users
from harness.cli import Cli
from harness.daemon import Daemon
from harness.paths import BUILD, CUPJ_CLIENT, REPOSITORY
from harness.sources import CALLEE, CALLER
from harness.users import new_tenant

# For each NAME or NAME=SIZE, it prints the tier and whether the output is right.
JOB = """
import ctypes, sys
cupj = ctypes.CDLL(sys.argv[1])
for name in "client_new", "action_new", "action_output":
    getattr(cupj, "cupj_" + name).restype = ctypes.c_void_p
cupj.cupj_action_cache.restype = ctypes.c_char_p
client = ctypes.c_void_p(cupj.cupj_client_new(None))
for word in sys.argv[2:]:
    key, size = word.encode(), ctypes.c_size_t()
    made = key * int(word.partition("=")[2] or 1)
    action = ctypes.c_void_p(cupj.cupj_action_new(client, b"toy", None))
    cupj.cupj_action_add_key(action, key, ctypes.c_size_t(len(key)))
    if cupj.cupj_action_lookup(action, -1) == 0:
        found = cupj.cupj_action_output(action, b"code", ctypes.byref(size))
        assert ctypes.string_at(found, size.value) == made
    else:
        cupj.cupj_action_add_output(action, b"code", made, ctypes.c_size_t(len(made)))
        cupj.cupj_action_store(action)
    print(cupj.cupj_action_cache(action).decode(), flush=True)
    cupj.cupj_action_free(action)
"""


class Node(Cli):
    """A new tenant of a daemon."""

    def __init__(self, folder, daemon):
        super().__init__(folder, daemon.socket)
        self.variables["CUPJ_TENANT_FILE"] = new_tenant(self.sandbox)
        self.variables |= preload.sanitizer_variables()

    def run(self, *words, **options):
        self.last = super().run(*words, **options)
        return self.last

    def job(self, *names, flags=(), **options):
        command = sys.executable, "-c", JOB, BUILD / "lib/libcupj.so.1", *names
        return self.run("run", *flags, "--", *command, **options).stdout.split()


@pytest.fixture(scope="module")
def on_disk(tmp_path_factory):
    with Daemon("--cache-dir", tmp_path_factory.mktemp("cache")) as daemon:
        yield daemon


@pytest.fixture
def new_node(daemon, tmp_path):
    with ExitStack() as nodes:
        yield lambda on=daemon: nodes.enter_context(Node(tmp_path, on))


@pytest.fixture
def results(new_node, tmp_path):
    """A file with "a" and "b"."""
    new_node().job("a", "b", flags=["--export", "results"])
    return tmp_path / "results"


@pytest.mark.parametrize("tier", ["memory", "disk"])
def test_an_import_reaches_its_tenant_alone_and_can_be_exported(new_node, daemon, on_disk, tier):
    maker, importer, other, last = (new_node(on_disk if tier == "disk" else daemon) for _ in "1234")
    assert maker.job("a", "b", "a") == ["miss", "miss", "memory"] and other.job("c") == ["miss"]
    assert "exported 2 results" in maker.run("export", "one").stderr
    assert "imported 2 of 2" in importer.run("import", "one", "one").stderr
    assert (importer.job("a", "c", "a"), other.job("a")) == ([tier, "miss", "memory"], ["miss"])
    assert "exported 3 results" in importer.run("export", "two").stderr
    assert last.job("a", "b", "c", "d", flags=["--seed", "two"]) == [*["seed"] * 3, "miss"]
    importer.run("clear")
    assert importer.job("a", "b") == ["miss"] * 2


def test_a_job_exports_what_it_used_from_any_tier_and_nothing_else(new_node, results):
    node = new_node()
    node.job("c", "d")
    tiers = node.job("a", "c", "e", "e", flags=["--seed", results, "--export", results])
    assert tiers == ["seed", "memory", "miss", "memory"]
    node = new_node()
    node.variables["CUPJ_SEED"] = results
    assert node.job(*"abcde") == ["seed", "miss", "seed", "miss", "seed"]
    assert [path.name for path in results.parent.iterdir()] == ["results"]


def test_a_seed_is_not_copied_to_disk_or_shown_to_others(new_node, on_disk, results):
    node, before = new_node(on_disk), on_disk.stats()["disk"]["entries"]
    assert node.job("a", "a", flags=["--seed", results]) == ["seed", "memory"]
    assert on_disk.stats()["disk"]["entries"] == before
    assert new_node(on_disk).job("a") == ["miss"]


def test_a_build_moves_with_all_its_steps_and_keeps_its_conditions(new_node, start_daemon):
    first, shared = new_node(), start_daemon("--share-users")
    first.write("value.h", "// one")
    words = first.write("a.cu", '#include "value.h"\n' + CALLER), first.write("b.cu", CALLEE)
    made = first.build(*words)
    first.run("export", "results")
    importer, other = new_node(shared), new_node(shared)
    importer.run("import", "results")
    served = importer.build(*words)
    assert (served["cache"], served.image) == ("memory", made.image)
    first.write("value.h", "// two")
    assert importer.build(*words)["cache"] == "miss"
    first.write("value.h", "// one")
    assert other.build(*words)["cache"] == "miss"


def test_a_result_moves_between_a_daemon_that_has_its_nvrtc_and_one_that_is_brought_it(
    new_node, start_daemon
):
    def tier(node, toolkit, *flags):
        job = sys.executable, REPOSITORY / "client/examples/nvrtc_program.py"
        said = node.run("run", "--summary", *flags, "--", *job, toolkits.nvrtc_of(toolkit)).stderr
        return re.search(r"1 served \(1 (\w+)\)", said)[1]

    new, old = toolkits.release("13.0"), toolkits.release("12.9")
    has_new, has_old = start_daemon(toolkits=[new]), start_daemon(toolkits=[old])
    assert tier(new_node(has_new), new, "--export", "first") == "miss"
    assert tier(new_node(has_old), old, "--seed", "first") == "miss"
    assert tier(new_node(has_old), new, "--seed", "first", "--export", "second") == "seed"
    assert tier(new_node(has_new), new, "--seed", "second") == "seed"


def changed(data, at, new):
    return data[:at] + new + data[at:][len(new) :]


DAMAGE = {
    "has the format 2, and this cupj reads up to 1": lambda data: changed(data, 12, b"\2"),
    "does not have the size": lambda data: data[:-1],
    "line ends were changed": lambda data: data.replace(b"\n", b"\r\n"),
    "is not a file of results": lambda _: b"",
    "index has the wrong checksum": lambda data: changed(data, -40, b"junk"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_file_is_named_with_its_cause_and_nothing_is_imported(new_node, results, cause):
    node = new_node()
    node.write("bad", DAMAGE[cause](results.read_bytes()))
    assert cause in node.run("import", results, "bad", status=2).stderr
    assert node.job("a", flags=["--seed", "bad"], status=2) == [] and cause in node.last.stderr
    node.variables["CUPJ_SEED"] = "bad"
    assert node.job("a") == ["miss"] and cause in node.last.stderr


def test_a_damaged_result_in_a_seed_costs_its_compile(new_node, results):
    results.write_bytes(changed(results.read_bytes(), 100, b"junk"))
    node = new_node()
    assert sorted(node.job("a", "b", flags=["--summary", "--seed", results])) == ["miss", "seed"]
    assert "1 not read from the seed" in node.last.stderr
    assert "results is damaged: a result has the wrong checksum" in node.last.stderr


def test_no_changed_byte_goes_unnoticed(new_node, results):
    node, whole = new_node(), results.read_bytes()
    for at in {*range(0, 48, 4), *random.Random(1).sample(range(len(whole)), 24)}:
        results.write_bytes(changed(whole, at, bytes([whole[at] ^ 0x10])))
        node.run("import", results, status=2)


def test_the_daemon_refuses_what_is_no_result(connection, results):
    whole = results.read_bytes()
    [offset, size] = struct.unpack_from("<QQ", whole, len(whole) - 16)
    for cut in 0, 32, size - 1:
        connection.call("import", result=whole[offset : offset + cut]).expect("bad_request")


def test_a_daemon_can_refuse_all_that_clients_bring(new_node, start_daemon):
    maker, node = new_node(), new_node(start_daemon("--program-results", "off"))
    maker.build(maker.write("b.cu", CALLEE), "--emit", "ptx")
    maker.run("export", "results")
    assert "--program-results off" in node.run("import", "results", status=None).stderr
    node.variables["CUPJ_SEED"] = "results"
    assert node.build("b.cu", "--emit", "ptx")["cache"] == "miss"
    node.job("a", flags=["--export", "new"], status=3)
    assert "refused them" in node.last.stderr and not (node.folder / "new").exists()


def test_a_job_that_loses_the_daemon_exports_nothing(new_node):
    node, job = new_node(), (sys.executable, "-c", JOB, BUILD / "lib/libcupj.so.1")
    script = '"$@" a; CUPJ_SOCKET=/nonexistent "$@" b'
    node.run("run", "--export", "new", "--", "sh", "-c", script, "sh", *job, status=3)
    assert "daemon was away" in node.last.stderr and not list(node.folder.iterdir())


def test_an_import_says_what_finds_no_room(new_node, start_daemon, tmp_path):
    new_node().job("a=1000000", flags=["--export", "large"])
    node = new_node(start_daemon("--cache-dir", tmp_path / "cache", "--cache-size", "1M"))
    said = node.run("import", "large", status=2).stderr
    assert "over --cache-size" in said and "imported 0 of 1" in said
    new_node().job(*(f"{name}=50000" for name in "abcd"), flags=["--export", "many"])
    assert "the first are gone again" in node.run("import", "many", status=2).stderr
    assert "in memory alone" in new_node().run("import", "many").stderr


@pytest.mark.parametrize("command", ["export", "run"])
def test_a_full_disk_leaves_the_old_file_and_nothing_else(new_node, tmp_path, command):
    node = new_node()
    node.job("a=100000")
    (tmp_path / "small").mkdir()
    script = 'echo old >small/results; "$@"; echo status $?; cat small/results; ls -A small'
    mount = users.with_mount("-t", "tmpfs", "-o", "size=64k", "small", tmp_path / "small")
    node.wrapper = *mount, "sh", "-c", script, "sh"
    if command == "run":
        said = node.job("a=100000", flags=["--export", "small/results"])[1:]
    else:
        said = node.run("export", "small/results").stdout.split()
    assert said[2:] == ["old", "results"] and said[1] != "0" and "cannot write" in node.last.stderr


def test_a_job_that_is_stopped_still_exports_and_keeps_its_status(new_node, tmp_path):
    node = new_node()
    job = sys.executable, "-c", JOB + "input()", BUILD / "lib/libcupj.so.1", "a"
    with subprocess.Popen(
        [CUPJ_CLIENT, "run", "--export", tmp_path / "results", "--", *job],
        env=processes.clean_environment(**node.variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline() == b"miss\n"
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert "left as it was" in node.run("run", "--export", "results", "--", "true").stderr
    assert "left as it was" in new_node().run("export", "results").stderr
    assert new_node().job("a", flags=["--seed", "results"]) == ["seed"]


def test_a_job_that_fails_replaces_no_file(new_node, results):
    node, before = new_node(), results.read_bytes()
    job = "sh", "-c", '"$@" c; exit 1', "sh", sys.executable, "-c", JOB, BUILD / "lib/libcupj.so.1"
    for name in "results", "new":
        node.run("run", "--export", name, "--", *job, status=1)
    node.run("run", "--export", "none", "--", "mistyped", status=127)
    assert results.read_bytes() == before and not (node.folder / "none").exists()
    assert new_node().job("c", flags=["--seed", "new"]) == ["seed"]


@pytest.fixture
def start_rank(new_node):
    """It has made its result, and ends with its standard input."""
    environment = processes.clean_environment(**new_node().variables)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with ExitStack() as stack:

        def start(file, key, then="pass"):
            job = sys.executable, "-c", f"{JOB}sys.stdin.read(); {then}", BUILD / "lib/libcupj.so.1"
            command = CUPJ_CLIENT, "run", "--export", file, "--", *job, key
            rank = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
            assert rank.stdout.readline() == b"miss\n"
            return rank

        yield start


def end_of(rank):
    said = rank.communicate()[1].decode()
    return rank.returncode, said


def test_ranks_that_export_to_one_file_add_up_and_keep_its_mode(new_node, start_rank, results):
    results.chmod(0o600)
    ranks = [start_rank(results, key) for key in "cdef"]
    for rank in ranks:
        rank.stdin.close()
    assert [rank.wait() for rank in ranks] == [0] * 4
    assert new_node().job(*"acdef", flags=["--seed", results]) == ["miss", *["seed"] * 4]
    assert results.stat().st_mode & 0o777 == 0o600


def test_ranks_add_up_as_long_as_each_overlaps_another(new_node, start_rank, results):
    neighbour, slow = start_rank(results.with_name("other"), "x"), start_rank(results, "c")
    assert [end_of(start_rank(results, key))[0] for key in "de"] == [0, 0]
    last = start_rank(results, "f")
    assert end_of(slow)[0] == end_of(last)[0] == 0
    assert new_node().job(*"acdef", flags=["--seed", results]) == ["miss", *["seed"] * 4]
    assert end_of(start_rank(results, "g"))[0] == end_of(neighbour)[0] == 0
    assert new_node().job(*"fg", flags=["--seed", results]) == ["miss", "seed"]


@pytest.mark.parametrize(
    "then, status",
    [("pass", 2), ("import os; os.kill(os.getpid(), 15)", 2), ("sys.exit(1)", 1)],
    ids=["done", "stopped", "failed"],
)
def test_another_file_that_appears_meanwhile_stays(start_rank, tmp_path, then, status):
    rank = start_rank(tmp_path / "results", "c", then)
    (tmp_path / "results").write_text("notes")
    found, said = end_of(rank)
    assert (found, (tmp_path / "results").read_text()) == (status, "notes") and "cannot add" in said


def test_ranks_that_all_fail_add_up_in_a_new_file(new_node, start_rank, tmp_path):
    ranks = [start_rank(tmp_path / "results", key, "sys.exit(1)") for key in "cd"]
    assert [end_of(rank)[0] for rank in ranks] == [1, 1]
    assert new_node().job(*"cd", flags=["--seed", tmp_path / "results"]) == ["seed"] * 2


def test_a_job_that_is_stopped_takes_no_results_out(new_node, start_rank, results):
    failing, stopped = start_rank(results, "c", "sys.exit(1)"), start_rank(results, "d")
    assert end_of(failing)[0] == 1
    stopped.terminate()
    assert stopped.wait() == 128 + signal.SIGTERM
    assert new_node().job(*"abd", flags=["--seed", results]) == ["seed"] * 3


def test_a_rank_overlaps_others_while_it_still_waits_for_its_daemon(
    new_node, start_rank, start_daemon, tmp_path
):
    slow, results = start_daemon(), tmp_path / "results"
    node, first = new_node(slow), start_rank(results, "c")
    os.kill(slow.pid, signal.SIGSTOP)
    job = sys.executable, "-c", f"input(){JOB}", BUILD / "lib/libcupj.so.1", "d"
    with subprocess.Popen(
        [CUPJ_CLIENT, "run", "--export", results, "--", *job],
        env=processes.clean_environment(**node.variables),
        stdin=subprocess.PIPE,
    ) as second:
        processes.wait_until(
            lambda: "socket:" in str(processes.open_files(second.pid)), "it has connected"
        )
        assert end_of(first)[0] == 0
        os.kill(slow.pid, signal.SIGCONT)
        second.communicate(b"\n")
    assert new_node().job(*"cd", flags=["--seed", results]) == ["seed"] * 2


def test_an_empty_file_that_appears_meanwhile_is_filled(new_node, start_rank, tmp_path):
    rank = start_rank(tmp_path / "results", "c")
    (tmp_path / "results").touch()
    assert end_of(rank)[0] == 0
    assert new_node().job("c", flags=["--seed", tmp_path / "results"]) == ["seed"]


def test_links_stay_though_their_file_is_not_there_yet(new_node, start_rank, tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/latest").symlink_to("results")
    (tmp_path / "link").symlink_to(tmp_path / "store/latest")
    ranks = start_rank(tmp_path / "link", "c"), start_rank(tmp_path / "store/results", "d")
    assert [end_of(rank)[0] for rank in ranks] == [0, 0] and (tmp_path / "link").is_symlink()
    assert new_node().job(*"cd", flags=["--seed", "store/results"]) == ["seed"] * 2


def test_a_file_stays_in_the_folder_that_it_had_at_the_start(start_rank, tmp_path):
    (tmp_path / "first").mkdir()
    (tmp_path / "current").symlink_to("first")
    rank = start_rank(tmp_path / "current/results", "c")
    (tmp_path / "current").unlink()
    assert end_of(rank)[0] == 0 and os.listdir(tmp_path / "first") == ["results"]


needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="chown needs root")


def permissions_of(path):
    status = path.stat()
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_uid, status.st_gid, status.st_mode, attributes


@needs_root
def test_a_file_keeps_the_permissions_that_it_has_at_the_end(start_rank, results):
    rank = start_rank(results, "c")
    os.chown(results, 0, users.BOB)
    # The owner may write, Alice may read, and so the mask, but not the group or others.
    rows = (1, 6, -1), (2, 4, users.ALICE), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *row) for row in rows)
    os.setxattr(results, "system.posix_acl_access", acl)
    before = permissions_of(results)
    assert end_of(rank)[0] == 0 and permissions_of(results) == before
    os.chown(results, users.BOB, -1)
    before = permissions_of(results)
    assert [end_of(rank)[0] for rank in [start_rank(results, key) for key in "de"]] == [0, 0]
    assert permissions_of(results) == before


@needs_root
def test_another_group_does_not_get_the_rights_of_one_that_cannot_be_kept(new_node, results):
    os.chown(results, 0, users.BOB)
    results.chmod(0o664)
    node = new_node()
    node.wrapper = "setpriv", "--bounding-set=-chown"
    node.job("c", flags=["--export", results])
    assert (results.stat().st_gid, results.stat().st_mode & 0o777) == (0, 0o644)


@needs_root
@pytest.mark.parametrize("is_empty", [False, True])
def test_another_users_file_is_not_taken_for_a_ranks(start_rank, results, is_empty):
    file, theirs = results.with_name("new"), b"" if is_empty else results.read_bytes()
    rank = start_rank(file, "c")
    file.write_bytes(theirs)
    os.chown(file, users.ALICE, -1)
    status, said = end_of(rank)
    assert (status, file.read_bytes()) == (2, theirs) and "another user" in said


def test_only_a_rank_that_never_gets_its_turn_fails(start_rank, results):
    folder = os.open(results.parent, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)  # as under `flock FOLDER COMMAND`
    assert end_of(start_rank(results, "c"))[0] == 0
    before, rank = results.read_bytes(), start_rank(results, "d")
    fcntl.lockf(folder, fcntl.LOCK_SH)  # every file's turn
    status, said = end_of(rank)
    os.close(folder)
    assert (status, results.read_bytes()) == (2, before) and "locked" in said


def test_a_process_of_another_user_does_not_go_missing_unnoticed(new_node, public):
    job = *users.as_user(users.ALICE), public / "bin/cupj-client", "build", "-", "-o", "/dev/null"
    flags = "--export", public / "mixed"
    said = (
        new_node().run("run", *flags, "--", *job, "-arch=sm_90", stdin=CALLEE, status=None).stderr
    )
    assert "under another user" in said and not (public / "mixed").exists()


def test_a_folder_in_which_ranks_cannot_take_turns_is_refused_at_the_start(new_node, tmp_path):
    (tmp_path / "box").mkdir(0o300)
    node = new_node()
    node.wrapper = users.bound_by_modes()
    assert node.job("c", flags=["--export", tmp_path / "box/results"], status=2) == []
    assert "cannot read its folder" in node.last.stderr


def test_a_file_is_written_though_the_way_to_the_current_folder_is_closed(new_node, tmp_path):
    node = new_node()
    node.job("a")
    (tmp_path / "closed/here").mkdir(parents=True)
    script = 'cd closed/here; chmod 0 ..; "$@"; chmod 700 ..'
    node.wrapper = "sh", "-c", script, "sh", *users.bound_by_modes()
    node.run("export", "results")
    assert os.listdir(tmp_path / "closed/here") == ["results"]


def test_flags_that_would_lose_results_are_refused(new_node, results):
    node = new_node()
    node.job(flags=["--seed", results, "--seed", results], status=2)
    assert "one --seed" in node.last.stderr
    node.job(flags=["--export", "outer", "--", CUPJ_CLIENT, "run", "--export", "inner"], status=2)
    assert "under another `run --export`" in node.last.stderr


def test_a_file_behind_standard_output_is_not_replaced(new_node):
    node = new_node()
    node.job("a")
    node.wrapper = "sh", "-c", 'echo old >log; "$@" >>log; cat log', "sh"
    assert node.run("export", "/dev/stdout").stdout == "old\n" and "regular" in node.last.stderr
    flags = "--arch=sm_90", "--emit=ptx", "--quiet", "-o", "/dev/stdout"
    assert node.run("build", "-", *flags, stdin=CALLEE).stdout.startswith("old\n//")


def test_an_import_says_if_it_goes_with_its_container(new_node, results):
    node = new_node()
    node.variables["CUPJ_TENANT_FILE"], node.wrapper = None, users.in_pid_namespace()
    assert "only as long as this container" in node.run("import", results).stderr


def test_record_and_warm_say_what_they_leave_out(new_node):
    node = new_node()
    node.job("a", flags=["--record", "record"])
    assert "run --export" in node.last.stderr
    said = node.run("warm", "record", status=2).stderr
    assert "nothing to replay" in said and "--export" in said
    assert "--record is for `warm`" in node.run("import", "record", status=2).stderr
