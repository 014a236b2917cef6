"""cupj stands behind NVIDIA's ComputeCache. Each test runs on a stand-in, and on a GPU's driver."""

import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from harness import preload, processes, users
from harness.gpu import Gpu, NoGpu
from harness.paths import CUPJ_CLIENT, REPOSITORY, TEST_PROGRAMS, toolkit_library
from harness.programs import HIT, JOINED, MISS, library_from
from harness.sources import EMPTY_PTX
from harness.store import Store, wait_for

STAND_IN = TEST_PROGRAMS / "caching-driver"
NEVER_STORES = {"CUDA_CACHE_MAXSIZE": 100}
NOT_STORED = "in this process (not kept: it failed, or is larger than $CUDA_CACHE_MAXSIZE)"

only_stand_in = pytest.mark.parametrize("driver", ["stand-in"], indirect=True)


class Rank:
    def __init__(self, command, variables):
        self.cache = variables["CUDA_CACHE_PATH"]
        self.process = subprocess.Popen(
            [str(word) for word in command],
            env=processes.clean_environment(**variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self):
        self.output, self.errors = self.process.communicate(timeout=processes.PATIENCE_SECONDS)
        assert self.process.returncode == 0, self.errors
        self.routes = preload.routes(self.errors)
        return self

    def waits(self):
        """Whether it has missed in its own folder, and sleeps."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return (self.cache / "index").exists() and "S (sleeping)" in status

    @property
    def entries(self):
        """The driver has written these, and so has compiled them."""
        return sorted(self.cache.glob("?/?/*"))


class Ranks:
    """Each has an empty cache of its own, unless it is given one."""

    def __init__(self, folder, socket, driver):
        self.folder, self.started = folder, []
        self.usual = {"CUPJ_SOCKET": socket, "CUPJ_DEBUG": 1, **driver}
        self.usual["KERNEL"] = f"new_{secrets.token_hex(8)}"

    def start(self, *words, plain=False, flags=(), wrapper=(), **variables):
        own = {"CUDA_CACHE_PATH": Path(tempfile.mkdtemp(dir=self.folder), "cache")}
        launcher = [] if plain else [CUPJ_CLIENT, "run", "--summary", *flags, "--"]
        program = sys.executable, REPOSITORY / "tests/programs/driver_calls.py"
        variables = self.usual | own | preload.sanitizer_variables() | variables
        self.started.append(Rank([*wrapper, *launcher, *program, *words], variables))
        return self.started[-1]

    def join(self, daemon, *words):
        """A rank whose first request the daemon has."""
        rank = self.start(*words)
        processes.wait_until(rank.waits, "it has asked")
        daemon.call("ping")
        return rank

    def run(self, *words, **options):
        return self.start(*words, **options).finish()

    def hold(self, *words, then="wait", **variables):
        """A rank that has compiled these, and stays."""
        rank = self.start(*words, then, **variables)
        assert all(rank.process.stdout.readline() for _ in words)
        return rank


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def driver(request):
    """The variables that lead to it."""
    if request.param == "stand-in":
        return {"LD_LIBRARY_PATH": STAND_IN}
    try:
        Gpu()
    except NoGpu as reason:
        pytest.skip(str(reason))
    return {}


@pytest.fixture
def ranks(driver, daemon, tmp_path):
    ranks = Ranks(tmp_path, daemon.socket, driver)
    yield ranks
    for rank in ranks.started:
        rank.process.kill()
        rank.process.communicate()


def test_a_new_container_is_served_and_its_folder_stays_empty(ranks):
    plain, first = ranks.run(1, 2, 1, plain=True), ranks.run(1, 2, 1)
    second = ranks.run(1, 2, 1, 3)
    assert (first.routes, second.routes) == ([MISS] * 2, [HIT, HIT, MISS])
    assert plain.output == first.output and second.output.startswith(plain.output)
    assert [each.read_bytes() for each in first.entries] == [e.read_bytes() for e in plain.entries]
    assert len(second.entries) == 1
    assert re.search(r"driver: 2 served, which saved \S+ s; 1 run\n", second.errors)
    assert ranks.run(1, 2, CUDA_CACHE_PATH=plain.cache).routes == []


@pytest.mark.parametrize("spelling", ["{}/", "{}/new/folders", None])
def test_the_folder_is_found_wherever_it_is(ranks, tmp_path, spelling):
    variables = {"HOME": tmp_path, "CUDA_CACHE_PATH": spelling and spelling.format(tmp_path)}
    assert ranks.run(1).output == (served := ranks.run(1, 2, **variables)).output[:17]
    assert served.routes == [HIT, MISS]
    assert len(list(tmp_path.glob("**/?/?/*"))) == 2


@pytest.mark.parametrize("is_shared", [False, True], ids=["own folders", "one folder"])
def test_eight_ranks_compile_each_entry_once(ranks, tmp_path, is_shared):
    variables = {"CUDA_CACHE_PATH": tmp_path / "shared"} if is_shared else {}
    eight = [ranks.start(0, "wait", "slow1", "slow2", 3, **variables) for _ in range(8)]
    assert all(rank.process.stdout.readline() for rank in eight)
    for rank in eight:
        print(file=rank.process.stdin, flush=True)
    eight = [rank.finish() for rank in eight]
    routes = Counter(route for rank in eight for route in rank.routes)
    assert routes[MISS] == 4 and routes[JOINED] > 0 and set(routes) <= {MISS, JOINED, HIT}
    assert len({rank.output for rank in eight}) == 1


@only_stand_in
def test_a_compile_inside_another_ends_no_wait(ranks):
    both = [ranks.start("((slow1") for _ in range(2)]
    assert sorted(len(rank.finish().entries) for rank in both) == [0, 3]


def test_threads_of_two_ranks_that_wait_for_each_other_finish(ranks):
    words = ["slow1", "slow2", "slow1", "3"]
    two = [ranks.start(",".join(each)) for each in (words, words[::-1])]
    first, second = (rank.finish().output.split() for rank in two)
    assert first == second[::-1]
    assert (third := ranks.run(*words)).output.split() == first and not third.entries


def test_a_killed_holder_is_replaced(ranks, daemon):
    holder, waiter = ranks.hold(1, **NEVER_STORES), ranks.join(daemon, 1)
    holder.process.kill()
    assert waiter.finish().routes == [MISS]
    assert ranks.run(1).routes == [HIT]


@pytest.mark.parametrize("then", ["wait", "spin", "read"])
def test_a_holder_that_never_stores_soon_lets_the_others_go(ranks, then):
    holder = ranks.hold(1, then=then, **NEVER_STORES)
    waiters = [ranks.start(1), ranks.start(1)]
    assert waiters[0].finish().output == waiters[1].finish().output != ""
    assert {*waiters[0].routes, *waiters[1].routes} <= {MISS, HIT, JOINED}  # and no timeout
    assert holder.finish().routes == [NOT_STORED]


def test_a_compile_that_outlasts_a_lease_is_waited_for(ranks):
    both = [ranks.start("long1") for _ in range(2)]
    assert sorted(rank.finish().routes for rank in both) == [[JOINED], [MISS]]


def test_a_compile_that_is_not_stored_is_counted_however_the_process_ends(ranks):
    assert "driver: 1 not kept" in ranks.run("error", "_exit").errors


def test_a_failure_ends_the_wait_at_the_holders_next_compile(ranks, daemon):
    holder = ranks.start("error", "wait", 1, "wait")
    assert holder.process.stdout.readline() == "error 218\n"
    waiter = ranks.join(daemon, "error")
    print(file=holder.process.stdin, flush=True)
    assert (waiter.finish().output, waiter.routes) == ("error 218\n", [NOT_STORED])
    assert holder.finish().routes == [NOT_STORED, MISS]


DAMAGE = {
    "another driver": lambda entry, _: re.sub(rb"(?<= 20)\d\d", b"99", entry, count=1),
    "another GPU": lambda entry, _: re.sub(rb"(?<=HOST64sm_)\d", b"7", entry, count=1),
    "another input": lambda _, other: other,
    "cut": lambda entry, _: entry[:-1],
    "changed code": lambda entry, _: entry[:-1] + bytes([entry[-1] ^ 1]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_driver_refuses_a_wrong_entry_and_cupj_gets_the_right_one(ranks, damage):
    plain = ranks.run(1, plain=True)
    [entry], [other] = plain.entries, ranks.run(2, plain=True).entries
    right = entry.read_bytes()
    entry.write_bytes(DAMAGE[damage](right, other.read_bytes()))
    again = ranks.run(1, CUDA_CACHE_PATH=plain.cache)
    assert (again.output, again.routes, entry.read_bytes()) == (plain.output, [MISS], right)
    assert ranks.run(1).routes == [HIT]


def test_a_damaged_entry_in_cupj_costs_one_compile(ranks, tmp_path):
    text = """#include <stdio.h>
        #include <string.h>
        #include <unistd.h>
        size_t fwrite(const void *data, size_t size, size_t count, FILE *file) {
            char link[99], name[99] = "";
            sprintf(link, "/proc/self/fd/%d", fileno(file)), readlink(link, name, 98);
            if (strstr(name, "memfd:entry")) fputc_unlocked('!', file);
            return (fwrite_unlocked)(data, size, count, file);
        }"""
    runs = [ranks.run(1, LD_PRELOAD=library_from(tmp_path / "damage.so", text))]
    runs += [ranks.run(1, 1), ranks.run(1)]
    assert [run.routes for run in runs] == [[MISS], [HIT, MISS], [HIT]]
    assert len({line for run in runs for line in run.output.split()}) == 1
    assert not runs[2].entries


@pytest.mark.parametrize("home", ["unset", "absent", "ro", "size=8k", "size=4k", "nr_inodes=2"])
def test_it_works_in_a_home_that_takes_no_entry(ranks, tmp_path, home):
    folder = tmp_path / "home"
    variables = {"CUDA_CACHE_PATH": None, "HOME": None if home == "unset" else folder}
    if home not in ("unset", "absent"):
        folder.mkdir()
        variables["wrapper"] = users.with_mount("-t", "tmpfs", "-o", home, "home", folder)
    first, second = (ranks.run("slow1", 2, 2, **variables) for _ in range(2))
    assert (first.routes, second.routes) == ([MISS] * 2, [HIT] * 2)
    assert first.output == second.output == (third := ranks.run("slow1", 2, 2)).output
    assert not third.entries


def test_a_read_only_folder_keeps_what_it_has(ranks):
    folder = ranks.run(1, plain=True).cache
    wrapper = users.with_mount("--bind", "-o", "ro", folder, folder)
    assert ranks.run(1, 2, CUDA_CACHE_PATH=folder, wrapper=wrapper).routes == [MISS]


def test_the_folder_keeps_its_limit(ranks):
    sizes = [entry.stat().st_size for entry in ranks.run(*range(10, 14)).entries]
    limited = ranks.run(*range(10, 18), CUDA_CACHE_MAXSIZE=(limit := sum(sizes) * 5 // 8))
    assert limited.routes[:4] == [HIT] * 4
    assert 0 < sum(entry.stat().st_size for entry in limited.entries) <= limit


@pytest.mark.parametrize(
    "way",
    [{"CUDA_CACHE_DISABLE": 1}, {"CUDA_CACHE_PATH": ""}, {"flags": ["--skip", "driver"]}],
    ids=str,
)
def test_a_cache_that_is_off_stays_off(ranks, way):
    first, off, last = ranks.run(1), ranks.run(1, 2, **way), ranks.run(2)
    assert off.output == first.output + last.output and last.routes == [MISS]
    assert "by the daemon" not in off.errors


def test_a_forced_compile_is_not_served_but_kept(ranks):
    assert [ranks.run(1, CUDA_FORCE_PTX_JIT=1).routes for _ in range(2)] == [[MISS]] * 2
    assert ranks.run(1).routes == [HIT]


def test_without_a_daemon_the_folder_works_as_ever(ranks, tmp_path):
    alone, plain = ranks.run(1, 1, CUPJ_SOCKET=tmp_path / "none"), ranks.run(1, 1, plain=True)
    assert (alone.output, len(alone.entries)) == (plain.output, 1)
    assert "driver: 1 not kept" in alone.errors


def test_two_nodes_share_entries(ranks, start_daemon, tmp_path):
    with Store(tmp_path) as store:
        one, other = (start_daemon(*store.flags()) for _ in range(2))
        first = ranks.run(1, CUPJ_SOCKET=one.socket)
        wait_for(one, uploads=1)
        second = ranks.run(1, CUPJ_SOCKET=other.socket)
    assert other.stats()["programs"]["driver"]["remote"] == 1
    assert (second.output, second.routes) == (first.output, ["by the daemon (remote)"])


@only_stand_in
def test_two_drivers_keep_their_own_entries(ranks, tmp_path):
    other = Path(shutil.copy(STAND_IN / "libcuda.so.1", tmp_path))
    build_id = bytes.fromhex(processes.output_of("readelf", "-n", other).split("ID: ")[1][:40])
    other.write_bytes(other.read_bytes().replace(build_id, build_id[::-1]))
    routes = [ranks.run(1, LD_LIBRARY_PATH=each).routes for each in [STAND_IN, tmp_path] * 2]
    assert routes == [[MISS], [MISS], [HIT], [HIT]]


COPIER = """#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
    if (count > 3) getenv(words[3]);
    FILE *file = fopen(words[1], words[2]);
    write(fileno(file), "hello", 5), rewind(file), fputs("J", file);
    return fclose(file);
}"""


@pytest.mark.parametrize(
    ("words", "routes"),
    [
        ("a/b/0123456789abcd wb CUDA_CACHE_PATH", [MISS]),
        ("a/b/0123456789abcd wb", []),
        ("a/b/0123456789abcd wb+ CUDA_CACHE_PATH", []),
        ("a/b/0123456789abcx wb CUDA_CACHE_PATH", []),
        ("v2/a/b/0123456789abcd wb CUDA_CACHE_PATH", []),
    ],
)
def test_a_file_in_the_folder_gets_what_is_written_in_whichever_way(cli, words, routes):
    name, *rest = words.split()
    path, copier = cli.folder / cli.write(name, ""), cli.folder / "copier"
    processes.output_of("cc", "-o", copier, "-xc", "-", input=COPIER)
    cli.variables |= {"CUPJ_DEBUG": 1, "CUDA_CACHE_PATH": cli.folder}
    cli.variables |= preload.sanitizer_variables()
    assert preload.routes(cli.run("run", "--", copier, path, *rest).stderr) == routes
    assert path.read_text() == "Jello"


def test_the_summary_names_a_library_that_compiles_without_the_cache(cli):
    program = """
import sys
from ctypes import *
link, handle, text = CDLL(sys.argv[1]), c_void_p(), sys.argv[2].encode()
link.nvJitLinkCreate(byref(handle), 1, (c_char_p * 1)(b"-arch=sm_90"))
assert link.nvJitLinkAddData(handle, 2, text, c_size_t(len(text) + 1), b"k") == 0
"""
    ptx = EMPTY_PTX + ".visible .entry k() { ret; }\n"
    cli.variables |= {"CUDA_CACHE_DISABLE": 1, **preload.sanitizer_variables()}
    command = sys.executable, "-c", program, toolkit_library("libnvJitLink.so.1?"), ptx
    said = cli.run("run", "--summary", "--", *command).stderr
    assert re.search(r"driver: 1 not kept \(the first: libnvJitLink.* without NVIDIA's cache", said)
