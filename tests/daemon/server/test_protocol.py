"""The wire protocol, as docs/protocol.md gives it."""

import base64
import json

import pytest

from harness import elf
from harness.processes import output_of
from harness.sources import (
    BROKEN,
    CALLEE,
    CALLER,
    SIMPLE,
    new_kernel,
    source,
    stored_number,
    storing,
)
from harness.wire import encode


def test_a_request_typed_into_socat_gets_a_cubin(daemon):
    typed = '{"id":1,"op":"build","arch":"sm_90","inputs":[{"data":"__global__ void k(){}"}]}\n'
    printed = output_of("socat", "-t", "120", "-", f"UNIX-CONNECT:{daemon.socket}", input=typed)
    [image] = json.loads(printed)["images"]
    assert "_Z1kv" in elf.machine_code(base64.b64decode(image["data"]["base64"]))


def test_ping_gives_the_protocol_limits_and_toolkits(daemon):
    reply = daemon.call("ping")
    assert (reply["protocol"], reply["pid"]) == (1, daemon.pid)
    assert reply["limits"]["line_bytes"] == 16 << 20
    [toolkit] = reply["toolkits"]
    assert toolkit["state"] == "ready"
    assert "sm_90" in toolkit["archs"]


def test_a_half_closed_client_gets_its_reply_and_then_the_end(connection):
    connection.send_build(new_kernel())
    connection.half_close()
    assert connection.reply()["ok"]
    assert connection.receive() is None


def test_pipelined_requests_each_get_their_own_reply(connection):
    asked = {connection.send_build(storing(n), emit="ptx"): n for n in range(6)}
    replies = [connection.reply() for _ in asked]
    assert {reply["id"]: stored_number(reply.ptx) for reply in replies} == asked


def test_a_request_may_arrive_a_byte_at_a_time(connection):
    request = {"op": "build", "arch": "sm_90", "inputs": [{"data": SIMPLE.encode()}]}
    for byte in encode(request):
        connection.send_bytes(bytes([byte]))
    assert "kernel" in connection.reply().expect("ok").kernels


def test_a_client_that_leaves_mid_build_harms_nobody(daemon):
    text = new_kernel()
    with daemon.connect() as leaving:
        leaving.send_build(text)
    assert "kernel" in daemon.build(text).kernels


def test_text_base64_and_raw_blobs_mean_the_same(daemon):
    text = new_kernel()
    forms = [text, {"base64": base64.b64encode(text.encode()).decode()}, text.encode()]
    replies = [daemon.build(source(form)) for form in forms]
    assert [reply["cache"] for reply in replies] == ["miss", "memory", "memory"]


def test_raw_blobs_follow_in_the_order_of_the_line(daemon):
    headers = {"tens.h": b"#define TENS 40", "ones.h": b"#define ONES 2"}
    text = storing("TENS + ONES", before='#include "ones.h"\n#include "tens.h"')
    reply = daemon.build({"headers": headers, "data": text.encode()}, emit="ptx")
    assert stored_number(reply.ptx) == 42


def test_images_come_as_base64_unless_raw_is_asked_for(connection):
    encoded = connection.build(CALLER, CALLEE)
    assert b'"base64"' in connection.last_line
    raw = connection.build(CALLER, CALLEE, raw=True)
    assert b'"base64"' not in connection.last_line
    assert raw.image == encoded.image


def test_the_blobs_of_a_refused_request_are_not_taken_for_requests(connection):
    connection.build(b'{"id":"inside a blob","op":"ping"}\n', unknown=1).expect("bad_request")
    assert connection.call("ping", id="next")["id"] == "next"


@pytest.mark.parametrize("id", ["0", "-7", "1.5", "18446744073709551615", '"a \\"b\\" é"', '""'])
def test_an_id_comes_back_digit_for_digit(connection, id):
    connection.send_bytes(f'{{"id":{id},"op":"ping"}}\n'.encode())
    assert connection.reply()["ok"]
    assert f'"id":{id},'.encode() in connection.last_line


MALFORMED_LINES = {
    "words": b"hello",
    "not an object": b"[1,2]",
    "cut short": b'{"op":"ping"',
    "trailing junk": b'{"op":"ping"} junk',
    "open string": b'{"op":"pi',
    "bad escape": b'{"op":"pi\\qng"}',
    "invalid UTF-8": b'{"op":"ping\xff"}',
    "UTF-16": '{"op":"ping"}'.encode("utf-16"),
    "no op": b"{}",
    "an object as id": b'{"id":{},"op":"ping"}',
    "a long id": b'{"id":"%s","op":"ping"}' % (b"x" * 200),
    "a NUL in the op": b'{"op":"ping\\u0000x"}',
    "a key in capitals": b'{"OP":"ping"}',
}


@pytest.mark.parametrize("line", MALFORMED_LINES.values(), ids=MALFORMED_LINES)
def test_a_malformed_line_is_refused_and_the_connection_goes_on(connection, line):
    connection.send_bytes(line + b"\n")
    assert connection.reply().expect("bad_request")["id"] is None
    assert connection.call("ping")["ok"]


@pytest.mark.parametrize("line", [b'\xef\xbb\xbf{"op":"ping"}\n', b'{"op":"ping"}\r\n'])
def test_a_line_may_have_a_bom_or_end_in_crlf(connection, line):
    connection.send_bytes(line)
    assert connection.reply()["ok"]


def test_a_repeated_field_is_refused_by_name(connection):
    connection.send_bytes(b'{"op":"build","arch":"sm_80","arch":"sm_90","inputs":[{"data":"x"}]}\n')
    assert "arch" in connection.reply().expect("bad_request").explanation


def test_an_unknown_op_is_refused_by_name(connection):
    assert "frobnicate" in connection.call("frobnicate").expect("bad_request").explanation


@pytest.mark.parametrize(
    "input, fields, culprit",
    [
        (SIMPLE, {"colour": "red"}, "colour"),
        (SIMPLE, {"jit": {"colour": 1}}, "colour"),
        (source(SIMPLE, colour="red"), {}, "colour"),
        (source(SIMPLE, type="fortran"), {}, "fortran"),
        (SIMPLE, {"emit": "exe"}, "exe"),
        (SIMPLE, {"linker": "gold"}, "gold"),
        (SIMPLE, {"raw": "yes"}, "raw"),
        (source(SIMPLE, options="-DX"), {}, "options"),
        (source({"base64": "@@@@"}), {}, "base64"),
        ({"name": "a.cu"}, {}, "data"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isalnum() else "",
)
def test_an_unknown_or_ill_typed_field_is_refused_by_name(daemon, input, fields, culprit):
    assert culprit in daemon.fail("bad_request", input, **fields).explanation


def test_an_escaped_nul_does_not_cut_an_option_short(daemon):
    assert "NUL" in daemon.fail("bad_request", source(SIMPLE, "-DA=1\0-DB=2")).explanation


def test_a_failed_compile_has_a_message_and_the_log(daemon):
    reply = daemon.fail("compile_failed", source(BROKEN, name="mine.cu"))
    assert reply["error"]["message"]
    assert "mine.cu(2)" in reply["log"]
    assert "undeclared_name" in reply["log"]


@pytest.mark.parametrize("escapes", [rb"\ude00", rb"\ud83d", rb"\ud83d\u0041", rb"\uf93d\ude00"])
def test_half_a_surrogate_pair_is_refused_and_not_echoed(connection, escapes):
    connection.send_bytes(
        b'{"id":"%s","op":"ping"}\n{"id":"\\ud83d\\ude00","op":"ping"}\n' % escapes
    )
    assert connection.reply().expect("bad_request")["id"] is None
    assert connection.reply().expect("ok")["id"] == "\U0001f600"
