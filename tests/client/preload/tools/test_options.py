"""Each option that nvcc or ptxas lists is understood, or declined for a reason."""

import re
import shlex

import pytest

from harness import processes, toolkits
from harness.preload import routes
from harness.programs import HIT, MISS, QUICK
from harness.sources import ptx_holding, storing

# As in "--output-file <file>      (-o)".
LISTED = re.compile(r"^(--[\w+-]+)( +[^(\n]*?)? *(?:\((-[^)]+)\))? *$", re.MULTILINE)
# --help shows no value for these.
TAKE_A_VALUE = re.compile(r"--(dependency-output|qpp-config|apply-controls|\w+-(load|store)-cache)")

# What follows an option ends the run at once, and shows that cupj has read that far.
LAST = "--no-such-option"
UNDERSTOOD = f"in this process (not kept: cupj does not know the option {LAST})"


def listed_options(program):
    for long, value, short in LISTED.findall(processes.output_of(program, "--help")):
        has_value = value.strip()[:1] not in ("", "-") or TAKE_A_VALUE.fullmatch(long)
        yield from ([name, "1"] if has_value else [name] for name in (long, short) if name)


def ptxas_of(release):
    return lambda: toolkits.release(release) / "nvidia/cuda_nvcc/bin/ptxas"


PROGRAMS = {
    "nvcc": toolkits.nvcc_program,
    "ptxas": toolkits.ptxas_program,
    "the other nvcc": toolkits.other_nvcc,
    "the other ptxas": lambda: toolkits.other_nvcc().with_name("ptxas"),
    "ptxas 12.0": ptxas_of("12.0"),
    "ptxas 12.8": ptxas_of("12.8"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_listed_option_is_unknown(job, name):
    program = PROGRAMS[name]()
    options = list(listed_options(program))
    lines = (shlex.join([str(program), *words, LAST]) for words in options)
    _, errors = job.start("sh", job.write("all.sh", "\n".join(lines))).communicate()
    assert len(options) == len(routes(errors)) > 50
    unknown = [
        (words, route)
        for words, route in zip(options, routes(errors), strict=True)
        if route != UNDERSTOOD and not route.startswith(f"in this process (not kept: {words[0]} ")
    ]
    assert unknown == []


@pytest.mark.parametrize(
    "options",
    [
        "-lnvrtc -lcublas -Xnvlink=-v",
        "-forward-unknown-to-host-compiler -Wconversion -Wno-abi -fvisibility=hidden -fPIC",
    ],
)
def test_options_for_a_link_or_the_host_compiler_are_served(job, options):
    job.write_kernel(1, before="")
    assert [job.compile(*options.split()) for _ in range(2)] == [(MISS, 1), (HIT, 1)]


def test_optix_ir_is_served(job):
    job.write("k.cu", storing(1))
    command = toolkits.other_nvcc(), "-optix-ir", *QUICK[1:], "k.cu"
    assert [job.run(*command).route for _ in range(2)] == [MISS, HIT]
    assert (job.folder / "k.optixir").stat().st_size


def test_an_edit_of_the_file_that_has_ptxass_options_is_seen(job):
    job.write("k.ptx", ptx_holding(1))
    command = (
        toolkits.ptxas_program(),
        "--options-file",
        "options",
        "k.ptx",
    )
    for options, route in ("-arch=sm_90", MISS), ("-arch=sm_90", HIT), ("-arch=sm_90 -v", MISS):
        job.write("options", options)
        run = job.run(*command)
        assert (run.route, "Compiling entry" in run.stderr) == (route, "-v" in options)
