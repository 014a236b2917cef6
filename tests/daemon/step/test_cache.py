"""What is compiled once, and what must be compiled again."""

from contextlib import ExitStack

import pytest

from harness.sources import BROKEN, CALLEE, CALLER, kernel, new_kernel, source


@pytest.fixture
def compiles(daemon):
    """Counts the compiles since the test began."""
    before = daemon.stats()["compiles"]
    return lambda: daemon.stats()["compiles"] - before


def test_sixteen_clients_at_once_cause_one_compile(daemon, compiles):
    text = new_kernel()
    with ExitStack() as stack:
        clients = [stack.enter_context(daemon.connect()) for _ in range(16)]
        for client in clients:
            client.send_build(text)
        replies = [client.reply().expect("ok") for client in clients]
    assert compiles() == 1
    assert [reply["cache"] for reply in replies].count("miss") == 1
    assert len({reply.image for reply in replies}) == 1


def test_a_hit_repeats_all_that_the_miss_said(daemon, compiles):
    text = new_kernel() + "template <class T> __global__ void f() { int unused; }"
    miss, hit = (daemon.build(source(text, names=["f<int>"])) for _ in range(2))
    assert (miss["cache"], miss["reason"], hit["cache"]) == ("miss", "new", "memory")
    assert "unused" in miss["log"]
    assert miss["wall_ms"] > 0
    for field in "images", "log", "names", "wall_ms", "compiler":
        assert hit[field] == miss[field]
    assert compiles() == 1


def test_a_compile_error_is_cached_with_its_log(daemon, compiles):
    text = BROKEN + "// cached"
    miss, hit = (daemon.fail("compile_failed", text) for _ in range(2))
    assert (hit["cache"], hit["log"]) == ("memory", miss["log"])
    assert compiles() == 1


def test_editing_one_source_of_a_link_compiles_only_that_one(daemon, compiles):
    daemon.build(CALLER + "// kept", CALLEE + "// before")
    daemon.build(CALLER + "// kept", CALLEE + "// after")
    assert compiles() == 3


def test_adding_an_architecture_compiles_only_for_that_one(daemon, compiles):
    text = new_kernel()
    daemon.build(text, arch="sm_90")
    daemon.build(text, arch=["sm_80", "sm_90"])
    assert compiles() == 2


def test_an_edited_in_request_header_is_a_miss(daemon):
    text = kernel("*x = VALUE;", before='#include "value.h"')
    one, two = (daemon.build(source(text, headers={"value.h": f"#define VALUE {n}"})) for n in "12")
    assert one.image != two.image


def test_clear_makes_the_next_build_a_miss(daemon):
    text = new_kernel()
    daemon.build(text)
    assert daemon.call("clear")["entries"] >= 1
    assert daemon.build(text)["cache"] == "miss"


def test_stats_count_requests_links_and_tiers(daemon):
    inputs = new_kernel(), CALLEE
    before = daemon.stats()
    daemon.build(*inputs)
    daemon.build(*inputs)
    daemon.fail("compile_failed", BROKEN)
    after = daemon.stats()
    grown = {name: after[name] - before[name] for name in ("requests", "failures", "links")}
    assert grown == {"requests": 3, "failures": 1, "links": 1}
    assert after["cache"]["memory"] > before["cache"]["memory"]
    assert after["saved_ms"] > before["saved_ms"]
