"""The `program` request on the bare socket. What a client supplies goes back to its user alone."""

import itertools
import struct

import pytest

from harness import users
from harness.sources import new_kernel
from harness.store import Store, wait_for
from harness.users import ALICE, BOB
from harness.wire import encode

_numbers = itertools.count()


@pytest.fixture
def request_fields():
    return {"program": "ptxas", "command": b"words", "source": b"text %d" % next(_numbers)}


def served(connection, fields, code):
    reply = connection.run_program(fields, code).expect("ok")
    return reply["cache"], reply.get("outputs", {}).get("code", code)


def test_a_result_is_kept_for_its_program_command_and_source(connection, request_fields):
    assert served(connection, request_fields, b"first") == ("miss", b"first")
    assert served(connection, request_fields, b"second") == ("memory", b"first")
    for change in {"program": "nvcc"}, {"command": b"other"}, {"source": new_kernel()}:
        assert served(connection, request_fields | change, b"third") == ("miss", b"third")


def test_a_run_that_is_not_kept_sends_each_waiter_to_run_by_itself(daemon, request_fields):
    with daemon.connect() as holder, daemon.connect() as one, daemon.connect() as two:
        holder.send("program", **request_fields)
        ask = holder.receive()
        for waiter in one, two:
            waiter.send("program", **request_fields)
            waiter.call("ping")
        holder.report(ask, "not_kept", reason="a\nreason")
        assert holder.reply().expect("ok")["cache"] == "miss"
        assert [waiter.receive()["want"] for waiter in (one, two)] == ["run", "run"]
    assert "a\nreason" not in daemon.log


def test_a_request_cannot_both_only_look_and_only_store(connection, request_fields):
    reply = connection.call("program", **request_fields, look_only=True, store_only=True)
    assert "exclude each other" in reply.expect("bad_request").explanation


@pytest.mark.parametrize("missing", ["program", "command", "source"])
def test_a_request_that_lacks_a_field_is_refused(connection, request_fields, missing):
    reply = connection.call("program", **request_fields | {missing: None})
    assert missing in reply.expect("bad_request").explanation


@pytest.mark.parametrize(
    "report",
    [
        {"paths": b"a\0"},
        {"paths": b"a", "stamps": bytes(48)},
        {"paths": b"a\0", "stamps": bytes(47)},
        {"paths": b"a\0", "stamps": struct.pack("<I44x", 9)},
        {"outputs": {"a\0b": b""}},
        {"outputs": {"code": 1}},
        {"outputs": []},
    ],
)
def test_a_malformed_result_is_refused_and_not_kept(daemon, request_fields, report):
    with daemon.connect() as connection:
        connection.run_program(request_fields, b"bad", **report).expect("bad_request")
    with daemon.connect() as connection:
        assert served(connection, request_fields, b"good") == ("miss", b"good")


def test_a_run_cannot_be_answered_as_if_it_asked_for_files(daemon, request_fields):
    with daemon.connect() as connection:
        request = connection.send("program", **request_fields)
        ask = connection.receive()
        connection.send_bytes(encode({"op": "answer", "ask": ask["ask"], "stamps": bytes(48)}))
        replies = {reply["id"]: reply for reply in (connection.reply(), connection.reply())}
    assert "only a run is answered by progress" in replies[None].expect("bad_request").explanation
    assert "did not answer" in replies[request].expect("bad_request").explanation
    with daemon.connect() as connection:
        assert served(connection, request_fields, b"good") == ("miss", b"good")


def test_a_result_never_answers_a_build_and_a_build_never_answers_it(connection):
    text = new_kernel()
    fields = {"program": "nvrtc", "command": b"", "source": text}
    built = connection.build(text).expect("ok")
    assert served(connection, fields, b"planted") == ("miss", b"planted")
    again = connection.build(text).expect("ok")
    assert (again["cache"], again.image) == ("memory", built.image)
    assert served(connection, fields, b"") == ("memory", b"planted")


@pytest.mark.parametrize("kind", ["", "a b", 'a"b', "a\n", "é", "k" * 32, "state", 7])
def test_a_kind_that_would_not_stay_text_is_refused(connection, request_fields, kind):
    reply = connection.call("program", **request_fields | {"program": kind})
    assert "program must be" in reply.expect("bad_request").explanation


def test_outputs_past_the_limit_are_refused(connection, request_fields):
    outputs = {str(n): b"" for n in range(connection.call("ping")["limits"]["outputs"] + 1)}
    reply = connection.run_program(request_fields, b"", outputs=outputs)
    assert "outputs" in reply.expect("too_large").explanation


def test_one_user_cannot_fill_the_table_of_kinds(start_daemon, request_fields):
    daemon = start_daemon()
    with users.connect_as(ALICE, daemon) as connection:
        for n in range(300):
            served(connection, request_fields | {"program": f"kind{n}"}, b"")
    with users.connect_as(BOB, daemon) as connection:
        served(connection, request_fields | {"program": "bobs"}, b"")
    kinds = daemon.stats()["programs"]
    assert (kinds["kind31"]["miss"], kinds["other"]["miss"], kinds["bobs"]["miss"]) == (1, 268, 1)


def test_users_stay_apart_under_share_users_and_in_the_fleet(
    start_daemon, request_fields, tmp_path
):
    def served_to(uid, node, code):
        with users.connect_as(uid, node) as connection:
            return served(connection, request_fields, code)

    with Store(tmp_path) as store:
        first, second = (start_daemon(*store.flags(), "--share-users") for _ in range(2))
        for node in first, second:
            wait_for(node, state="ok")
        with users.connect_as(ALICE, first) as slow:
            slow.send("program", **request_fields)
            assert slow.receive()["want"] == "run"
            assert served_to(BOB, first, b"Bob's") == ("miss", b"Bob's")
        wait_for(first, uploads=1)
        assert served_to(ALICE, second, b"Alice's") == ("miss", b"Alice's")
        assert served_to(BOB, second, b"") == ("remote", b"Bob's")
        wait_for(second, uploads=1)
        assert served_to(ALICE, first, b"") == ("remote", b"Alice's")
