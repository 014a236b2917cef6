"""A JIT option has its effect, or is refused by name. None is ignored."""

from contextlib import nullcontext

import pytest

from harness import elf
from harness.sources import CALLEE, CALLER, HUNGRY, SIMPLE, kernel
from harness.toolkits import RELEASE

ARITHMETIC = kernel("x[0] = x[1] * x[2] + x[3]; x[4] = x[5] / x[6]; x[7] = sqrtf(x[8]);")
BOUNDED = HUNGRY.replace("void kernel", "void __launch_bounds__(64) kernel")
INDIRECT_CALL = kernel(
    "*x = chosen(*x);", before=CALLEE + "__device__ float (*chosen)(float) = twice;"
)
STACK_BUFFER = """extern "C" __device__ float twice(float x) {
    int buffer[64];
    for (int i = 0; i < x; i++)
        buffer[i] = 2 * i;
    return buffer[threadIdx.x];
}"""
SWITCH = kernel(
    "switch (threadIdx.x) {"
    + "".join(f'case {n}: asm volatile("// case {n}"); break;' for n in range(16))
    + "}"
)
TWO_KERNELS = SIMPLE + 'extern "C" __global__ void spare() {}'
TWO_VARIABLES = SIMPLE + "__device__ int wanted_variable = 1; __device__ int spare_variable = 2;"


ROADS = "lone source", "ptx", "linked source", "lto"

# The options that some releases lack: the first and last of those, and the roads that it bears on.
GAPS = {
    "max_threads_per_block": ((12, 0), (12, 2), ROADS),
    "override_directive_values": ((12, 0), (12, 3), ROADS),
    "device_stack_protector": ((12, 0), (12, 5), ROADS),
    "jump_table_density": ((12, 0), (12, 2), ROADS),
    "cache_mode": ((12, 4), (12, 5), ROADS),
    "split_compile": ((12, 0), (12, 2), ["ptx", "lto"]),
    "kernels_used": ((12, 0), (12, 0), ["lto"]),
    "variables_used": ((12, 0), (12, 0), ["lto"]),
    "position_independent_code": ((13, 5), (13, 5), ["ptx", "linked source"]),
}


def lacking(road, jit):
    return [
        option
        for option, (first, last, roads) in GAPS.items()
        if jit.get(option) and first <= RELEASE <= last and road in roads
    ]


class Road:
    """One of the ways from a source to an image."""

    def __init__(self, name, daemon, nvrtc=None):
        self.name, self.daemon, self.nvrtc = name, daemon, nvrtc

    def attempt(self, text, emit=None, **jit):
        inputs = [self.nvrtc.ptx(text) if self.name == "ptx" else text]
        inputs += ["__device__ int linked;"] if self.name == "linked source" else []
        jit |= {"lto": True} if self.name == "lto" else {}
        return self.daemon.attempt(*inputs, emit=emit, jit=jit)

    def __call__(self, text, **fields):
        """Builds. If this release lacks an option, checks the refusal and skips the rest."""
        reply = self.attempt(text, **fields)
        if options := lacking(self.name, fields):
            explanation = reply.expect("bad_request").explanation
            assert any(f"{option} does not work" in explanation for option in options)
            assert "{}.{}".format(*RELEASE) in explanation
            pytest.skip(f"this release lacks {options[0]}, which is refused")
        return reply.expect("ok")


@pytest.fixture(params=ROADS)
def build(request, daemon, nvrtc):
    return Road(request.param, daemon, nvrtc)


EVERY_OPTION = {
    "max_registers": 32,
    "threads_per_block": 1024,
    "max_threads_per_block": 1024,
    "min_cta_per_sm": 2,
    "override_directive_values": True,
    "optimization_level": 4,
    "cache_mode": "cg",
    "position_independent_code": True,
    "debug": True,
    "line_info": True,
    "verbose": True,
    "split_compile": 0,
    "device_stack_protector": True,
    "lto": True,
    "ftz": True,
    "prec_div": False,
    "prec_sqrt": False,
    "fma": False,
    "jump_table_density": 50,
    "kernels_used": ["kernel"],
    "variables_used": ["wanted_variable"],
    "optimize_unused_variables": True,
}


@pytest.mark.parametrize("emit", ["cubin", "ptx", "relocatable"])
def test_no_option_gives_a_crash_or_a_vendors_error(build, emit):
    if not (usual := build.attempt(TWO_VARIABLES, emit=emit))["ok"]:
        assert usual.code == "bad_request"
        return
    for option, value in EVERY_OPTION.items():
        reply = build.attempt(TWO_VARIABLES, emit=emit, **{option: value})
        if not reply["ok"]:
            message = reply.expect("bad_request")["error"]["message"]
            assert option in message or "emit relocatable" in message


@pytest.mark.parametrize(
    "option, words",
    [
        ("max_threads_per_block", "-Xptxas=--maxntid=64"),
        ("override_directive_values", "-Xptxas=--override-directive-values"),
        ("device_stack_protector", "--device-stack-protector=true"),
        ("jump_table_density", "--jump-table-density=50"),
    ],
)
def test_an_option_is_refused_just_where_nvrtc_rejects_it(daemon, nvrtc, option, words):
    refused = not daemon.attempt(SIMPLE, jit={option: EVERY_OPTION[option]})["ok"]
    with pytest.raises(AssertionError, match="(?i)un.* option") if refused else nullcontext():
        nvrtc.cubin(SIMPLE, words)


@pytest.mark.parametrize(
    "option, words, text",
    [
        ("cache_mode", "-Xptxas=-dlcm=cg", SIMPLE),
        ("position_independent_code", "-Xptxas=--position-independent-code=true", INDIRECT_CALL),
    ],
    ids=["cache_mode", "position_independent_code"],
)
def test_an_option_is_refused_just_where_nvrtc_ignores_it(daemon, nvrtc, option, words, text):
    refused = not daemon.attempt(text, emit="relocatable", jit={option: EVERY_OPTION[option]})["ok"]
    given, usual = nvrtc.relocatable(text, words), nvrtc.relocatable(text)
    assert refused == (elf.machine_code(given) == elf.machine_code(usual))


@pytest.mark.parametrize(
    "jit, most",
    [
        ({"max_registers": 32}, 32),
        ({"threads_per_block": 1024}, 64),
        ({"max_threads_per_block": 1024}, 64),
        ({"max_threads_per_block": 256, "min_cta_per_sm": 8}, 32),
    ],
    ids=str,
)
def test_an_option_that_bounds_registers_lowers_their_count(build, jit, most):
    bounded, free = build(HUNGRY, **jit), build(HUNGRY)
    assert bounded.kernels["kernel"]["registers"] <= most < free.kernels["kernel"]["registers"]


def test_override_directive_values_lets_options_win_over_launch_bounds(daemon):
    def registers(**jit):
        return Road("lone source", daemon)(BOUNDED, **jit).kernels["kernel"]["registers"]

    assert registers(max_threads_per_block=1024, override_directive_values=True) <= 64 < registers()


@pytest.mark.parametrize(
    "option, one, other, text",
    [
        ("optimization_level", 0, 3, ARITHMETIC),
        ("cache_mode", "ca", "cg", ARITHMETIC),
        ("position_independent_code", False, True, INDIRECT_CALL),
    ],
    ids=["optimization_level", "cache_mode", "position_independent_code"],
)
def test_an_assembler_option_changes_the_machine_code(build, option, one, other, text):
    first, second = (build(text, **{option: value}).image for value in (one, other))
    assert elf.machine_code(first) != elf.machine_code(second)


@pytest.mark.parametrize("lto", [False, True], ids=["nvrtc", "lto"])
@pytest.mark.parametrize(
    "option, value", [("ftz", True), ("prec_div", False), ("prec_sqrt", False), ("fma", False)]
)
def test_a_floating_point_option_changes_the_machine_code(daemon, lto, option, value):
    changed = daemon.build(ARITHMETIC, jit={"lto": lto, option: value}).image
    usual = daemon.build(ARITHMETIC, jit={"lto": lto}).image
    assert elf.machine_code(changed) != elf.machine_code(usual)


@pytest.mark.parametrize(
    "option, section", [("debug", ".debug_info"), ("line_info", ".debug_line")]
)
def test_a_debugging_option_adds_its_section(daemon, option, section):
    for inputs in [SIMPLE], [CALLER, CALLEE]:
        assert section in elf.sections(daemon.build(*inputs, jit={option: True}).image)
        assert section not in elf.sections(daemon.build(*inputs).image)


def test_verbose_puts_the_register_count_in_the_log(build):
    assert "registers" in build(SIMPLE, verbose=True)["log"]
    assert build(SIMPLE)["log"] == ""


def test_split_compile_gives_the_same_kernels(build):
    assert build(TWO_KERNELS, split_compile=2).kernels == build(TWO_KERNELS).kernels


def test_device_stack_protector_adds_a_check(build):
    text = INDIRECT_CALL.replace(CALLEE, STACK_BUFFER)
    guarded = build(text, device_stack_protector=True).image
    assert elf.machine_code(guarded) != elf.machine_code(build(text).image)


@pytest.mark.parametrize("emit", ["ptx", "ltoir"])
def test_device_stack_protector_is_refused_where_it_would_leave_no_trace(daemon, emit):
    reply = daemon.fail(
        "bad_request", STACK_BUFFER, emit=emit, jit={"device_stack_protector": True}
    )
    assert "device_stack_protector" in reply.explanation


@pytest.mark.parametrize("road", ["lone source", "lto"])
def test_jump_table_density_decides_whether_a_switch_jumps(daemon, road):
    def jumps(density):
        return "brx.idx" in Road(road, daemon)(SWITCH, emit="ptx", jump_table_density=density).ptx

    assert jumps(50)
    assert not jumps(101)


def test_lto_inlines_across_sources(daemon):
    assert "twice" in elf.machine_code(daemon.build(CALLER, CALLEE).image)
    assert "twice" not in elf.machine_code(daemon.build(CALLER, CALLEE, jit={"lto": True}).image)


def test_kernels_used_drops_the_other_kernels(build):
    assert build(TWO_KERNELS, kernels_used=["kernel"]).kernels.keys() == {"kernel"}


def test_kernels_used_keeps_the_variables(daemon):
    assert b"spare_variable" in Road("lto", daemon)(TWO_VARIABLES, kernels_used=["kernel"]).image


def test_variables_used_drops_the_other_variables(daemon):
    image = Road("lto", daemon)(TWO_VARIABLES, variables_used=["wanted_variable"]).image
    assert b"wanted_variable" in image
    assert b"spare_variable" not in image


def test_optimize_unused_variables_drops_them(daemon):
    def image(**jit):
        return daemon.build(TWO_VARIABLES, jit={"lto": True, **jit}).image

    assert b"spare_variable" in image()
    assert b"spare_variable" not in image(optimize_unused_variables=True)


@pytest.mark.parametrize(
    "option, value",
    [
        ("max_registers", 0),
        ("max_registers", 256),
        ("max_registers", 32.5),
        ("max_registers", "32"),
        ("optimization_level", -1),
        ("cache_mode", "l3"),
        ("debug", "yes"),
        ("kernels_used", 7),
    ],
)
def test_a_value_of_the_wrong_type_or_range_is_refused_by_name(daemon, option, value):
    assert option in daemon.fail("bad_request", SIMPLE, jit={option: value}).explanation


def test_a_compilers_option_is_refused_by_name_for_ptx(daemon, nvrtc):
    assert "ftz" in daemon.fail("bad_request", nvrtc.ptx(SIMPLE), jit={"ftz": True}).explanation


def test_an_assemblers_option_is_refused_by_name_when_nothing_is_assembled(daemon, nvrtc):
    jit = {"optimization_level": 1}
    for input, emit in (nvrtc.cubin(SIMPLE), "cubin"), (SIMPLE, "ptx"):
        reply = daemon.fail("bad_request", input, emit=emit, jit=jit)
        assert "optimization_level" in reply.explanation


ARITHMETIC = kernel("x[0] = x[1] * x[2] + x[3]; x[4] = sqrtf(x[5]); x[6] = x[7] / x[8];")


@pytest.mark.parametrize(
    "option, instruction",
    [("--fmad=false", "mul.rn"), ("--prec-div=false", "div.full"), ("-ftz=true", "fma.rn.ftz")],
)
def test_a_sources_floating_point_option_holds_under_lto(daemon, option, instruction):
    with_option = {"data": ARITHMETIC, "options": [option]}
    assert instruction in daemon.build(with_option, emit="ptx", jit={"lto": True}).ptx
    refusal = daemon.fail("bad_request", with_option, CALLEE, jit={"lto": True})
    assert "whole link" in refusal.explanation


def test_an_option_that_lto_ir_is_too_early_or_too_late_for_is_refused(daemon):
    ltoir = daemon.build(ARITHMETIC, emit="ltoir").image
    assert "prec_sqrt" in daemon.fail("bad_request", ltoir, jit={"prec_sqrt": False}).explanation
    too_early = daemon.fail("bad_request", ARITHMETIC, emit="ltoir", jit={"fma": False})
    assert "fma" in too_early.explanation
