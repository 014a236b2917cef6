"""What a request says twice."""

import json

import pytest

from harness.sources import CALLEE, CALLER, SIMPLE, kernel, source

TEMPLATE = "template <class T> __global__ void f(T *x) { *x = 1; }"


def lowered_expressions(connection):
    return [
        key for key, _ in dict(json.loads(connection.last_line, object_pairs_hook=list))["names"]
    ]


@pytest.mark.parametrize("fields", [{}, {"exact": True, "arch": None}], ids=["image", "exact"])
def test_a_repeated_name_expression_is_answered_once(connection, fields):
    input = source(TEMPLATE, names=["f<int>", "f<char>", "f<int>"])
    connection.build(input, **fields).expect("ok")
    assert lowered_expressions(connection) == ["f<int>", "f<char>"]


def test_a_name_expression_for_two_sources_is_answered_once(connection):
    inputs = [source(TEMPLATE, names=["f<int>"]) for _ in range(2)]
    connection.build(*inputs).expect("ok")
    assert lowered_expressions(connection) == ["f<int>"]


@pytest.mark.parametrize(
    "inputs", [[kernel("int unused;")], [CALLER, CALLEE]], ids=["lone", "linked"]
)
def test_a_repeated_architecture_has_its_image_and_counts_once(daemon, inputs):
    once = daemon.build(*inputs, arch=["sm_90", "sm_80"])
    twice = daemon.build(*inputs, arch=["sm_90", "9.0", "sm_80", "sm_90"])
    assert twice["images"] == [once["images"][i] for i in (0, 0, 1, 0)]
    assert (twice["wall_ms"], twice["log"]) == (once["wall_ms"], once["log"])


def test_a_fatbin_holds_a_repeated_architecture_once(daemon_with_two_toolkits):
    once, twice = (
        daemon_with_two_toolkits.build(SIMPLE, emit="fatbin", arch=["sm_90"] * n) for n in (1, 2)
    )
    assert twice["images"] == once["images"]


def test_arch_options_may_spell_one_architecture_in_two_ways(daemon):
    reply = daemon.build(source(SIMPLE, "-arch=sm_80", " --gpu-architecture ", "80"), arch=None)
    assert reply["images"][0]["arch"] == "sm_80"


def test_repeated_jit_lists_are_joined(cli):
    cli.write("k.cu", "".join(f'extern "C" __global__ void {n}() {{}}' for n in ("aa", "bb", "cc")))
    reply = cli.build("k.cu", "--jit", "kernels_used=aa", "--jit", "kernels_used=cc")
    assert reply.expect("ok").kernels.keys() == {"aa", "cc"}
