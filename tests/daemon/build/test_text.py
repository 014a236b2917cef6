"""Sources, PTX and logs as editors and other tools really leave them."""

import re
import time

import pytest

from harness.processes import wait_until
from harness.sources import (
    CUB_REDUCTION,
    SIMPLE,
    kernel,
    new_kernel,
    source,
    stored_number,
    storing,
)
from harness.toolkits import needs_cub, needs_cuda_std, with_own_headers

BOM = "\ufeff"


def test_ptx_has_one_key_however_many_nuls_end_it(daemon, nvrtc):
    ptx = nvrtc.ptx(new_kernel()).encode()
    replies = [daemon.build(ptx + b"\0" * count) for count in (0, 1, 3)]
    assert [reply["cache"] for reply in replies] == ["miss", "memory", "memory"]
    assert len({reply.image for reply in replies}) == 1


@pytest.mark.parametrize("as_blob", [str, str.encode], ids=["escaped", "raw"])
@pytest.mark.parametrize("type", ["cuda", "ptx"])
def test_a_nul_inside_text_is_refused_with_its_offset(daemon, nvrtc, type, as_blob):
    text = SIMPLE if type == "cuda" else nvrtc.ptx(SIMPLE)
    reply = daemon.fail("bad_request", {"type": type, "data": as_blob(text + "\0// the rest")})
    assert str(len(text)) in reply.explanation
    assert "UTF-8" in reply.explanation


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_source_is_refused_with_the_way_out(daemon, encoding):
    assert "UTF-8" in daemon.fail("bad_request", SIMPLE.encode(encoding)).explanation


def as_saved_on_windows(text):
    return BOM + text.replace("\n", "\r\n")


def test_a_source_and_its_header_may_have_a_bom_and_crlf(daemon):
    text = as_saved_on_windows(storing("VALUE", before='#include "value.h"'))
    headers = {"value.h": as_saved_on_windows("#define VALUE \\\n 42\n")}
    assert stored_number(daemon.build(source(text, headers=headers), emit="ptx").ptx) == 42


def test_a_served_header_may_have_a_bom_and_crlf(cli):
    cli.write("value.h", as_saved_on_windows("#define VALUE 42\n"))
    cli.write("kernel.cu", storing("VALUE", before='#include "value.h"'))
    assert stored_number(cli.build("kernel.cu", "--emit", "ptx").expect("ok").ptx) == 42


def test_ptx_may_have_a_bom_and_crlf(daemon, nvrtc):
    assert "kernel" in daemon.build(as_saved_on_windows(nvrtc.ptx(SIMPLE))).kernels


@pytest.mark.parametrize("comment", ["// größer → 大\n".encode(), b"/* gr\xf6\xdfer */\n"])
def test_a_ptx_comment_may_hold_any_text(daemon, nvrtc, comment):
    assert "kernel" in daemon.build(comment + nvrtc.ptx(SIMPLE).encode() + comment).kernels


def test_no_inputs_are_refused(daemon):
    assert "input" in daemon.fail("bad_request").explanation


@pytest.mark.parametrize("type", ["cuda", "ptx", "cubin"])
def test_an_empty_input_is_refused_by_name(daemon, type):
    reply = daemon.fail("bad_request", SIMPLE, {"type": type, "name": "hollow", "data": ""})
    assert "hollow" in reply.explanation
    assert "empty" in reply.explanation


@pytest.mark.parametrize(
    "header, use",
    [
        ("cuda_fp16.h", "*x = __float2half(*x);"),
        ("cooperative_groups.h", "cooperative_groups::this_thread_block().sync();"),
    ],
    ids=["fp16", "cooperative groups"],
)
def test_a_toolkit_header_needs_no_include_path(daemon, header, use):
    assert "kernel" in daemon.build(kernel(use, before=f"#include <{header}>")).kernels


@needs_cub
def test_cub_needs_no_include_path(daemon):
    assert daemon.build(CUB_REDUCTION).kernels["kernel"]["shared_bytes"] > 0


STANDARD_HEADERS = {
    "stdint.h": "*x = (uint8_t)INT32_MAX;",
    "cstdint": "*x = std::int64_t{1};",
    "stddef.h": "*x = sizeof(size_t) + (x == NULL);",
    "limits.h": "*x = INT_MAX;",
    "math.h": "*x = sinf(M_PI) + INFINITY;",
    "cmath": "*x = std::sqrt(*x);",
    "cfloat": "*x = FLT_MAX;",
    "float.h": "*x = FLT_EPSILON + DBL_MIN;",
    "assert.h": "assert(x);",
    "stdio.h": 'printf("%f", *x);',
}
OVER_CUDA_STD = {
    "limits": "*x = std::numeric_limits<float>::max();",
    "type_traits": "*x = std::is_same<int, int>::value;",
}


@pytest.mark.parametrize(
    "header",
    [*STANDARD_HEADERS, *(pytest.param(header, marks=needs_cuda_std) for header in OVER_CUDA_STD)],
)
def test_a_standard_header_has_a_stand_in(daemon, header):
    text = kernel((STANDARD_HEADERS | OVER_CUDA_STD)[header], before=f"#include <{header}>")
    assert "kernel" in daemon.build(text).kernels


def test_without_cuda_std_the_c_headers_work_and_the_others_say_why_not(start_daemon, tmp_path):
    daemon = start_daemon(toolkits=[with_own_headers(tmp_path)])
    includes = "".join(f"#include <{header}>\n" for header in STANDARD_HEADERS)
    assert daemon.build(kernel("".join(STANDARD_HEADERS.values()), 2 * includes))["log"] == ""
    for header, use in OVER_CUDA_STD.items():
        reply = daemon.fail("compile_failed", kernel(use, before=f"#include <{header}>"))
        assert f"<{header}> needs cuda/std" in reply.explanation


@pytest.mark.parametrize("header", ["cuda_fp16.h", "stdint.h"])
def test_a_users_header_wins_over_the_toolkits_and_the_stand_ins(cli, header):
    cli.write(f"mine/{header}", "#define MINE 42")
    cli.write("kernel.cu", storing("MINE", before=f"#include <{header}>"))
    reply = cli.build("kernel.cu", "-I", "mine", "--emit", "ptx").expect("ok")
    assert stored_number(reply.ptx) == 42


@pytest.mark.parametrize("macro", ["__DATE__", "__TIME__"])
def test_a_source_that_reads_the_clock_is_never_a_hit(daemon, macro):
    text = kernel(f"*x = {macro}[threadIdx.x];")
    daemon.build(text)
    again = daemon.build(text)
    assert (again["cache"], again["reason"]) == ("miss", "uses the clock")


def test_the_time_in_a_header_is_never_stale(daemon):
    seconds = "#define SECONDS ((__TIME__[6] - '0') * 10 + __TIME__[7] - '0')"
    input = source(storing("SECONDS", '#include "now.h"'), headers={"now.h": seconds})
    first = stored_number(daemon.build(input, emit="ptx").ptx)
    wait_until(lambda: time.localtime(time.time() - 0.1).tm_sec == (first + 1) % 60, "it is later")
    assert stored_number(daemon.build(input, emit="ptx").ptx) != first


def test_a_long_log_comes_whole(daemon):
    log = daemon.build(kernel("".join(f"int unused_{n};\n" for n in range(600))))["log"]
    assert len(log) > 50_000
    assert len(set(re.findall(r"unused_\d+", log))) == 600


def test_latin1_bytes_in_a_log_come_as_valid_json(daemon):
    reply = daemon.fail("compile_failed", b"#error caf\xe9 au lait\n")
    assert re.search("caf.+ au lait", reply["log"])


def test_a_lone_cr_ends_a_line_in_source_headers_and_ptx(cli, daemon):
    cli.write("h.h", "// a comment\r#define NAME k\r")
    text = '// a comment\r#include "h.h"\rextern "C" __global__ void NAME() {}\r'
    ptx = cli.build(cli.write("k.cu", text), "--emit", "ptx").ptx
    assert daemon.build(ptx.replace("\n", "\r")).kernels.keys() == {"k"}
