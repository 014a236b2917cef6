"""Whatever ar and ld make of device objects is linked whole, or refused by its name."""

import pytest

from harness import toolkits
from harness.processes import output_of
from harness.sources import CALLEE, CALLER, SIMPLE
from harness.toolkits import compressed_fatbin, linkable_nvcc, nvcc

ONE = CALLEE + 'extern "C" __global__ void one(float *x) { *x = 1; }'
TWO = 'extern "C" __global__ void two(float *x) { *x = 2; }'
HOST = "int on_the_host() { return 1; }"


@pytest.fixture(scope="module")
def make(tmp_path_factory, nvrtc):
    """Runs a shell command among a few objects, and returns the file `out` as an input."""
    folder = tmp_path_factory.mktemp("objects")
    files = {
        "one.o": linkable_nvcc(nvrtc, ONE, "-dc"),
        "two.o": linkable_nvcc(nvrtc, TWO, "-dc"),
        "nvcc_one.o": nvcc(ONE, "-dc"),
        "no_kernels.o": linkable_nvcc(nvrtc, "struct OnlyAType {};", "-dc"),
        "host_cu.o": nvcc(HOST, "-c"),
        "built_without_rdc.o": linkable_nvcc(nvrtc, TWO, "-c"),
        "one.fatbin": compressed_fatbin(nvrtc.relocatable(ONE)),
        "two.fatbin": compressed_fatbin(nvrtc.relocatable(TWO)),
        "whole.fatbin": compressed_fatbin(nvrtc.cubin(TWO)),
        "two.cubin": nvrtc.relocatable(TWO),
        "older.cubin": nvrtc.relocatable(TWO, arch="sm_80"),
        "two.ltoir": nvrtc.ltoir(TWO),
        "two.ptx": nvrtc.ptx(TWO).encode(),
        "host.c": HOST.encode(),
        "host.bc": b"BC\xc0\xde\x35\x14\0\0",
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    output_of("cc", "-c", "-fPIC", "host.c", cwd=folder)
    output_of(
        toolkits.nvcc_program(), "-arch=sm_90", "-dlink", "nvcc_one.o", "-o", "dlink.o", cwd=folder
    )

    def run(command):
        output_of("sh", "-c", f"rm -f out inner; {command}", cwd=folder)
        return {"name": "out", "data": (folder / "out").read_bytes()}

    return run


WHOLE = [
    "ar rcs out one.o two.o",
    "ar rcs out one.o host.o two.o",
    "ar rcs out one.o host_cu.o two.o",
    "ar rcs out dlink.o one.o two.o",
    "ar rcs out one.o two.cubin host.c",
    "ar rcs out one.fatbin two.ltoir",
    "ar rcs inner two.o; ar rcS out one.o inner",
    "ld -r one.o two.o -o out",
    "ld -r no_kernels.o host.o one.o dlink.o two.o -o out",
    "ld -r one.o two.o -o inner; ar rcs out inner",
    "cat one.fatbin two.fatbin > out",
]


@pytest.mark.parametrize("command", WHOLE)
def test_all_of_a_container_is_linked(daemon, make, command):
    reply = daemon.build(CALLER, make(command))
    assert reply.kernels.keys() == {"kernel", "one", "two"}
    assert reply["log"] == ""


def test_an_archive_with_bsd_names_is_linked(daemon, make):
    archive = b"!<arch>\n"
    for name in "one.o", "two.o":
        member = name.encode().ljust(12, b"\0") + make(f"cp {name} out")["data"]
        archive += f"{'#1/12':48}{len(member):<10}`\n".encode() + member + b"\n" * (len(member) % 2)
    assert daemon.build(archive).kernels.keys() == {"one", "two"}


@pytest.mark.parametrize("command", ["cp host.o out", "ar rcs out host.o", "cp dlink.o out"])
def test_an_input_with_nothing_to_link_is_passed_over(daemon, make, command):
    reply = daemon.build(make(command), CALLER, make("cp one.o out"))
    assert reply.kernels.keys() == {"kernel", "one"}


def test_host_code_alone_is_refused(daemon, make):
    reply = daemon.fail("bad_request", make("cp host.o out"))
    assert "out has no device code" in reply.explanation


REFUSED = {
    "ar rcs out one.o built_without_rdc.o": "out(built_without_rdc.o) is not relocatable",
    "ld -r one.o built_without_rdc.o -o out": "out is not relocatable",
    "ld -r one.o dlink.o built_without_rdc.o -o out": "out is not relocatable",
    "cat one.fatbin whole.fatbin > out": "out[2] has no relocatable code",
    "ar rcs out two.o dlink.o": "out has what nvcc -dlink made",
    "ar rcsT out one.o": "out is a thin archive",
    "ar rcs out one.o two.ptx": "out(two.ptx) is PTX",
    "head -c 900 two.o > inner; ar rcS out one.o inner": "out(inner) is not a whole object",
    "objcopy --add-section .llvm.offloading=two.ptx host.o out": "out has its device code in clang",
    "echo 'asm(\"\");' | cc -flto -xc -c - -o out": "out was built with gcc's -flto",
}


@pytest.mark.parametrize("command", REFUSED)
def test_what_cannot_be_linked_is_refused_by_name(daemon, make, command):
    assert REFUSED[command] in daemon.fail("bad_request", SIMPLE, make(command)).explanation


@pytest.mark.parametrize(
    "command, name", [("cp host.bc out", "out"), ("ar rcS out one.o host.bc", "out(host.bc)")]
)
def test_llvm_bitcode_is_named_as_such(daemon, make, command, name):
    assert (
        f"{name} is LLVM bitcode" in daemon.fail("link_failed", SIMPLE, make(command)).explanation
    )


def test_a_member_for_another_architecture_is_named(daemon, make):
    reply = daemon.fail("link_failed", make("ar rcs out one.o older.cubin"))
    assert "out(older.cubin) is for sm_80" in reply.explanation


def test_a_symbol_that_two_members_define_is_named(daemon, make):
    reply = daemon.fail("link_failed", make("ar rcs out two.o two.cubin"))
    assert "'two'" in reply.explanation


def test_inspect_lists_each_module(daemon, make):
    def images(command):
        return daemon.call("inspect", data=make(command)["data"])["images"]

    assert images("ld -r one.o two.o -o out") == images("cp one.o out") + images("cp two.o out")
    assert [image["relocatable"] for image in images("cp dlink.o out")] == [False]


@pytest.mark.parametrize(
    "marker", ['# 1 "größe.ptx"\n', '#line 1 "k.ptx"\n', '# 0 "a" 1 3\n\n# 9 "b"\n']
)
def test_ptx_may_have_a_preprocessors_line_markers(cli, nvrtc, marker):
    ptx = marker + nvrtc.ptx(CALLEE, "-rdc=true").replace(".target", marker + ".target")
    reply = cli.build(cli.write("k.cu", CALLER), cli.write("k.ptx", ptx), "-DFOR_SOURCES")
    assert reply.expect("ok").kernels.keys() == {"kernel"}


def test_archives_may_not_nest_or_grow_without_bound(daemon):
    def archive(member, count=1):
        return b"!<arch>\n" + (f"{'a/':48}{len(member):<10}`\n".encode() + member) * count

    assert "65536" in daemon.fail("too_large", archive(b"", 70_000)).explanation
    nested = b""
    for _ in range(20):
        nested = archive(nested)
    assert "inside too many" in daemon.fail("bad_request", nested).explanation
