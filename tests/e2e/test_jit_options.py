"""A JIT option has its effect, or is refused by name. None is ignored."""

import pytest

from harness import elf
from harness.sources import CALLEE, CALLER, HUNGRY, SIMPLE, kernel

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


@pytest.fixture(params=["lone source", "ptx", "linked source", "lto"])
def build(request, daemon, nvrtc):
    """Builds a source by each of the roads to machine code."""

    def by_road(text, **jit):
        match request.param:
            case "lone source":
                return daemon.build(text, jit=jit)
            case "ptx":
                return daemon.build(nvrtc.ptx(text), jit=jit)
            case "linked source":
                return daemon.build(text, "__device__ int linked;", jit=jit)
            case "lto":
                return daemon.build(text, jit={"lto": True, **jit})

    return by_road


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
        return daemon.build(BOUNDED, jit=jit).kernels["kernel"]["registers"]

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


def test_device_stack_protector_adds_a_check(daemon):
    guarded = daemon.build(CALLER, STACK_BUFFER, jit={"device_stack_protector": True}).image
    assert elf.machine_code(guarded) != elf.machine_code(daemon.build(CALLER, STACK_BUFFER).image)


def test_jump_table_density_decides_whether_a_switch_jumps(daemon):
    def jumps(density):
        return (
            "brx.idx" in daemon.build(SWITCH, emit="ptx", jit={"jump_table_density": density}).ptx
        )

    assert jumps(50)
    assert not jumps(101)


def test_lto_inlines_across_sources(daemon):
    assert "twice" in elf.machine_code(daemon.build(CALLER, CALLEE).image)
    assert "twice" not in elf.machine_code(daemon.build(CALLER, CALLEE, jit={"lto": True}).image)


def test_kernels_used_drops_the_other_kernels(build):
    assert build(TWO_KERNELS, kernels_used=["kernel"]).kernels.keys() == {"kernel"}


def test_variables_used_drops_the_other_variables(daemon):
    jit = {"lto": True, "variables_used": ["wanted_variable"]}
    image = daemon.build(TWO_VARIABLES, jit=jit).image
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
