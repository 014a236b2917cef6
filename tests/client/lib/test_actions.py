"""Actions through libcupj: what a JIT library that keeps its own results in cupj can rely on."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from harness import preload, processes
from harness.paths import BUILD, CUPJ_CLIENT, REPOSITORY
from harness.sources import new_kernel
from harness.store import Store, wait_for

CALLS = REPOSITORY / "tests/programs/action_calls.py"
EXAMPLE = BUILD / "examples/example-jit-cache"


class Process:
    """A process that makes the calls which it is sent. See tests/programs/action_calls.py."""

    def __init__(self, socket, **variables):
        command = [sys.executable, CALLS]
        self.process = subprocess.Popen(
            [*command, BUILD / "lib/libcupj.so.1"],
            env=processes.clean_environment(
                CUPJ_SOCKET=socket, **preload.sanitizer_variables(), **variables
            ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def send(self, *call):
        print(json.dumps(call), file=self.process.stdin, flush=True)

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def __call__(self, *call):
        self.send(*call)
        return self.receive()

    def begin(self, *key, kind="toy"):
        self("new", kind)
        for part in key:
            self("add_key", part)

    def look_up(self, *key, **options):
        self.begin(*key, **options)
        return self("lookup")

    def store(self, outputs, *conditions):
        for name, data in outputs.items():
            self("add_output", name, data)
        for condition in conditions:
            self("add_condition", condition)
        return self("store")


@pytest.fixture
def process(daemon):
    started = []

    def start(socket=daemon.socket, **variables):
        started.append(Process(socket, **variables))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.communicate()


@pytest.fixture
def key():
    return new_kernel()


def waiting_for(key, daemon, process):
    """A process whose look-up has reached the daemon."""
    waiter = process()
    waiter.begin(key)
    connections = daemon.stats()["connections"]
    waiter.send("lookup")
    processes.wait_until(lambda: daemon.stats()["connections"] > connections, "it connects")
    return waiter


def test_the_example_compiles_once_for_eight_processes_and_is_in_the_summary(start_daemon):
    daemon = start_daemon()
    script = f"for n in 1 2 3 4 5 6 7 8; do {EXAMPLE} abc & done; wait"
    variables = {"CUPJ_SOCKET": daemon.socket, **preload.sanitizer_variables()}
    command = CUPJ_CLIENT, "run", "--summary", "--", "sh", "-c", script
    done = processes.run(*command, env=processes.clean_environment(**variables))
    assert (done.stdout, done.stderr.count("compiling")) == ("ABC\n" * 8, 1)
    assert re.search(r"summary: shout: 7 served, which saved .* s; 1 run\n", done.stderr)
    figures = daemon.stats()["programs"]["shout"]
    assert (figures["miss"], figures["memory"] + figures["joined"]) == (1, 7)
    metrics = daemon.call("stats", format="prometheus")["text"]
    assert 'cupj_program_runs_total{program="shout",cache="miss"} 1\n' in metrics


def test_the_example_just_compiles_without_a_daemon():
    done = processes.run(EXAMPLE, env=processes.clean_environment(CUPJ_SOCKET="/no/such/socket"))
    assert (done.returncode, done.stdout, done.stderr) == (0, "HELLO\n", "compiling\n")


def test_outputs_of_any_name_and_content_come_back(process, key):
    outputs = {"k.cubin": "\0\xff" * 50_000, "": "", 'a/../"é"\n': "x", "bytes": "1", "id": "2"}
    maker, user = process(), process()
    assert (maker.look_up(key), maker.store(outputs)) == ("miss", "ok")
    assert (user.look_up(key), user("cache"), user("outputs")) == ("ok", "memory", outputs)
    assert user("output", "absent") is None


def test_the_kind_and_each_border_between_parts_belong_to_the_key(process, key):
    client = process()
    for kind, *parts in ("a", key, "x"), ("b", key, "x"), ("a", key + "x"), ("a", key, "x", ""):
        assert (client.look_up(*parts, kind=kind), client.store({})) == ("miss", "ok")
    assert client.look_up(key, "x", kind="b") == "ok"


def test_a_variant_is_used_only_where_all_its_conditions_hold(process, key):
    client = process()

    def found(*holding):
        client.begin(key)
        client("set_test", holding)
        return client("lookup") == "ok" and client("output", "code")

    assert not found() and client.store({"code": "small"}, "n < 8", "float") == "ok"
    assert not found("n >= 8", "float") and client.store({"code": "big"}, "n >= 8") == "ok"
    assert [found("n < 8", "float"), found("n >= 8"), found("n < 8")] == ["small", "big", False]
    assert client.look_up(key) == "miss"


def test_those_who_wait_get_what_is_stored(daemon, process, key):
    maker = process()
    maker.look_up(key)
    waiter = waiting_for(key, daemon, process)
    maker.store({"code": "made"})
    assert (waiter.receive(), waiter("outputs")) == ("ok", {"code": "made"})


@pytest.mark.parametrize("end", ["free", "kill", "stop"])
def test_a_maker_that_gives_up_dies_or_outstays_its_lease_is_replaced(daemon, process, key, end):
    maker = process()
    maker.begin(key)
    maker("set_lease", 200 if end == "stop" else 10**9)
    maker("lookup")
    waiter = waiting_for(key, daemon, process)
    if end == "free":
        maker("free")
    else:
        os.kill(maker.process.pid, signal.SIGKILL if end == "kill" else signal.SIGSTOP)
    assert (waiter.receive(), waiter.store({"code": "second"})) == ("miss", "ok")
    assert waiter.look_up(key) == "ok"


def test_a_dead_maker_is_replaced_though_its_child_has_its_connection(daemon, process, key):
    maker = process()
    maker.begin(key)
    maker("set_lease", 10**9)
    maker("lookup")
    maker("fork")
    waiter = waiting_for(key, daemon, process)
    maker.process.kill()
    maker.process.wait()
    assert waiter.receive() == "miss"


def test_after_an_abandon_all_who_wait_go_on_at_once(daemon, process, key):
    maker = process()
    maker.look_up(key)
    waiters = [waiting_for(key, daemon, process) for _ in range(2)]
    maker("abandon", "a syntax error")
    assert [waiter.receive() for waiter in waiters] == ["miss", "miss"]
    assert (maker("message"), maker("store")) == ("a syntax error", "cancelled")


def test_a_look_up_that_times_out_stores_nothing(process, key):
    maker, late = process(), process()
    maker.look_up(key)
    late.begin(key)
    assert (late("lookup", 50), late.store({"code": "late"})) == ("timeout", "timeout")
    maker.store({"code": "first"})
    assert (late.look_up(key), late("output", "code")) == ("ok", "first")


def test_a_daemon_that_dies_under_the_maker_costs_only_the_result(start_daemon, process, key):
    daemon = start_daemon()
    maker = process(daemon.socket)
    maker.look_up(key)
    daemon.kill()
    assert maker.store({"code": ""}) == "no_daemon"


def test_a_result_is_stored_though_the_daemon_has_restarted(start_daemon, process, key):
    daemon = start_daemon()
    maker = process(daemon.socket)
    maker.look_up(key)
    daemon.kill()
    daemon.start()
    assert maker.store({"code": "made"}) == "ok"
    assert (maker.look_up(key), maker("output", "code")) == ("ok", "made")


def test_without_a_lease_nobody_waits_and_the_result_counts_once(start_daemon, process, key):
    daemon = start_daemon()
    first, holder, last = (process(daemon.socket) for _ in range(3))
    for each, lease in (first, 0), (holder, 10**9), (last, 0):
        each.begin(key)
        each("set_lease", lease)
        assert each("lookup") == "miss"
    assert first.store({"code": "made"}, "n < 8") == "ok"
    last.begin(key)
    last("set_lease", 0)
    last("set_test", ["n < 8"])
    assert (last("lookup"), last("output", "code")) == ("ok", "made")
    counts = daemon.stats()["programs"]["toy"]
    assert (counts["miss"], counts["memory"], counts["not_kept"]) == (1, 1, 0)


def test_rejected_outputs_are_replaced(process, key):
    client = process()
    client.look_up(key)
    client.store({"code": "damaged"})
    client.look_up(key)
    client("reject")
    assert client.store({"code": "mended"}) == "ok"
    assert (client.look_up(key), client("output", "code")) == ("ok", "mended")


def test_results_reach_the_disk_and_other_nodes_and_no_other_tenant(
    start_daemon, process, key, tmp_path
):
    (tmp_path / "secret").write_text("a secret of another tenant")
    with Store(tmp_path) as store:
        first = start_daemon(*store.flags(), "--cache-dir", tmp_path / "cache")
        second = start_daemon(*store.flags())
        for node in first, second:
            wait_for(node, state="ok")
        near, far = process(first.socket), process(second.socket)
        near.look_up(key)
        near.store({"code": "made"})
        wait_for(first, uploads=1)
        first.restart()
        for client, tier in (near, "disk"), (far, "remote"):
            assert (client.look_up(key), client("cache")) == ("ok", tier)
            assert client("outputs") == {"code": "made"}
        assert process(first.socket, CUPJ_TENANT_FILE=tmp_path / "secret").look_up(key) == "miss"


@pytest.mark.parametrize(
    "calls, cause",
    [
        ([["add_output", "a", "1"], ["add_output", "a", "2"]], "given twice"),
        ([["add_output", "\udcff", ""]], "not UTF-8"),
        ([["add_output", None, ""]], "cupj_action_add_output() was given NULL"),
        ([["add_key", "late"]], "cupj_action_add_key() was called out of turn"),
        ([["lookup"]], "cupj_action_lookup() was called out of turn"),
    ],
)
def test_a_wrong_call_is_named_and_nothing_is_stored(process, key, calls, cause):
    client = process()
    client.look_up(key)
    for call in calls:
        client(*call)
    assert client("store") == "bad_request" and cause in client("message")
    assert client.look_up(key) == "miss"


def test_a_wrong_kind_is_named(process, key):
    client = process()
    assert client.look_up(key, kind="my jit") == "bad_request" and "a kind" in client("message")


def test_a_result_that_no_cache_can_hold_is_not_said_to_be_stored(start_daemon, process, key):
    daemon = start_daemon("--memory-size", "100K")
    client = process(daemon.socket)
    client.look_up(key)
    assert client.store({"code": "x" * 200_000}) == "too_large" and "caches" in client("message")
    assert daemon.stats()["programs"]["toy"]["not_kept"] == 1


def test_work_that_outlasts_the_job_timeout_is_stored(start_daemon, process, key):
    daemon = start_daemon("--job-timeout", 1)
    client = process(daemon.socket)
    client.look_up(key)
    processes.wait_until(lambda: "job_timeout" in daemon.log, "the daemon gives up")
    assert client.store({"code": "late"}) == "ok"
    assert (client.look_up(key), client("output", "code")) == ("ok", "late")


def test_the_refusal_of_a_late_store_does_not_reach_the_next_call(start_daemon, process, key):
    daemon = start_daemon("--job-timeout", 1)
    client = process(daemon.socket)
    client.look_up(key)
    processes.wait_until(lambda: "job_timeout" in daemon.log, "the daemon gives up")
    client("add_output", "code", "twice")
    assert client.store({"code": "twice"}) == "bad_request"
    assert (client.look_up(key), client.store({})) == ("miss", "ok")


def test_one_daemons_hang_keeps_a_job_from_no_other(daemon, start_daemon, key):
    hung = start_daemon()
    calls = [["be_impatient"], ["new", "toy"], ["add_key", key], ["lookup"], ["message"]]
    lines = "\n".join(map(json.dumps, calls))
    ask = f"{sys.executable} {CALLS} {BUILD}/lib/libcupj.so.1 <<'END'\n{lines}\nEND\n"
    script = 2 * f"CUPJ_SOCKET={hung.socket} {ask}" + ask
    variables = {"CUPJ_SOCKET": daemon.socket, **preload.sanitizer_variables()}
    hung.process.send_signal(signal.SIGSTOP)
    command = CUPJ_CLIENT, "run", "--", "sh", "-c", script
    said = processes.output_of(*command, env=processes.clean_environment(**variables)).splitlines()
    hung.process.send_signal(signal.SIGCONT)
    first, second, healthy = said[4::5]
    assert "silent" in first and "hung a moment ago" in second and "hung" not in healthy
