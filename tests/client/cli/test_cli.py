"""cupj-client's commands, outputs and exit statuses."""

import re

import pytest

from harness import elf
from harness.sources import (
    BROKEN,
    CALLEE,
    CALLER,
    HUNGRY,
    SIMPLE,
    kernel,
    new_kernel,
    stored_number,
    storing,
)

SM_90 = "--arch", "sm_90"


def test_build_links_its_files_into_the_output(cli, nvrtc):
    files = cli.write("caller.cu", CALLER), cli.write("callee.cubin", nvrtc.relocatable(CALLEE))
    cli.run("build", *files, *SM_90, "-o", "out.cubin")
    assert elf.machine_code((cli.folder / "out.cubin").read_bytes()).keys() == {"kernel", "twice"}


def test_a_dash_reads_standard_input(cli):
    cli.run("build", "-", *SM_90, "--emit", "ptx", "-o", "out.ptx", stdin=storing(42))
    assert stored_number((cli.folder / "out.ptx").read_text()) == 42


def test_json_prints_the_reply_without_the_image(cli):
    printed = cli.run("build", cli.write("a.cu", SIMPLE), *SM_90, "--json", "-o", "out").stdout
    assert '"registers"' in printed
    assert "base64" not in printed
    assert "ELF" not in printed


def test_macros_and_nvrtc_options_reach_the_compiler_in_order(cli):
    cli.write("a.cu", storing("A + B + C"))
    reply = cli.build("a.cu", "--emit", "ptx", "-D", "A=1", "-DB=20", "--", "-DC=300")
    assert stored_number(reply.expect("ok").ptx) == 321


def test_name_gives_the_lowered_name(cli):
    cli.write("a.cu", "template <class T> __global__ void f() {}")
    assert cli.build("a.cu", "--name", "f<int>")["names"] == {"f<int>": "_Z1fIiEvv"}


def test_jit_takes_numbers_booleans_and_lists(cli):
    cli.write("a.cu", HUNGRY + "__global__ void spare() {}")
    jit = "--jit", "max_registers=32", "--jit", "verbose=true", "--jit", "kernels_used=kernel"
    reply = cli.build("a.cu", *jit).expect("ok")
    [(name, figures)] = reply.kernels.items()
    assert "registers" in reply["log"]
    assert (name, figures["registers"]) == ("kernel", 32)


def test_arch_takes_a_list(cli):
    reply = cli.json("build", cli.write("a.cu", SIMPLE), "--arch", "sm_80,9.0")
    assert [image["arch"] for image in reply["images"]] == ["sm_80", "sm_90"]


def test_logs_and_hints_go_to_stderr(cli):
    cli.write("a.cu", kernel('asm volatile("wgmma.fence.sync.aligned;");'))
    done = cli.run("build", "a.cu", *SM_90, "-o", "out", status=1)
    assert done.stdout == ""
    assert "wgmma" in done.stderr
    assert "sm_90a" in done.stderr


def test_quiet_leaves_only_warnings_and_errors(cli):
    def said(text, status=0):
        return cli.run("build", cli.write("a.cu", text), *SM_90, "--quiet", status=status).stderr

    assert said(SIMPLE) == ""
    assert "never referenced" in said(kernel("int unused;"))
    assert said("template <int> __global__ void k() {}").startswith("warning: the image has no")
    assert "undeclared_name" in said(BROKEN, status=1)


def test_a_failed_build_leaves_the_old_output_and_nothing_else(cli):
    cli.write("out.cubin", "old")
    cli.run("build", cli.write("a.cu", BROKEN), *SM_90, "-o", "out.cubin", status=1)
    assert (cli.folder / "out.cubin").read_text() == "old"
    assert sorted(path.name for path in cli.folder.iterdir()) == ["a.cu", "out.cubin"]


@pytest.mark.parametrize(
    "command, status, named",
    [
        ("build broken.cu --arch sm_90", 1, "undeclared_name"),
        ("build caller.cu other.cu --arch sm_90", 1, "twice"),
        ("frobnicate", 2, "frobnicate"),
        ("build --frobnicate other.cu", 2, "--frobnicate"),
        ("build", 2, "build"),
        ("build absent.cu --arch sm_90", 2, "absent.cu"),
        ("build other.cu --arch sm_999", 2, "sm_999"),
        ("build other.cu --arch sm_90 --emit exe", 2, "exe"),
        ("build other.cu --arch sm_90 --jit colour=1", 2, "colour"),
        ("build other.cu --arch sm_90 --jit max_registers=many", 2, "max_registers"),
        ("build other.cu --arch sm_90 --verify", 3, "GPU"),
        ("--socket absent.sock stats", 3, "absent.sock"),
    ],
)
def test_a_failure_has_its_exit_status_and_names_its_cause(cli, command, status, named):
    cli.write("broken.cu", BROKEN)
    cli.write("caller.cu", CALLER)
    cli.write("other.cu", "__global__ void other() {}")
    assert named in cli.run(*command.split(), status=status).stderr


def test_the_socket_flag_wins_over_the_environment(cli, daemon):
    cli.variables["CUPJ_SOCKET"] = cli.sandbox / "absent.sock"
    assert '"compiles"' in cli.run("--socket", daemon.socket, "stats", "--json").stdout


def test_a_named_socket_that_does_not_answer_starts_no_daemon(cli):
    cli.variables["CUPJ_SOCKET"] = cli.sandbox / "absent.sock"
    cli.run("build", cli.write("a.cu", SIMPLE), *SM_90, status=3)
    assert cli.private_sockets() == []


def test_help_lists_every_command(cli):
    printed = cli.run("--help").stdout
    for command in "build", "stats", "devices", "inspect", "doctor", "clear", "start", "stop":
        assert re.search(rf"\b{command}\b", printed)


def test_stats_come_as_json_and_for_people(cli, daemon):
    assert cli.json("stats")["compiles"] == daemon.stats()["compiles"]
    assert "compiles" in cli.run("stats").stdout.lower()


def test_devices_works_with_no_gpu(cli):
    assert cli.json("devices")["devices"] == []


def test_inspect_shows_the_architecture_and_kernels(cli, nvrtc):
    cubin = nvrtc.cubin('extern "C" __global__ void saxpy() {}', arch="sm_80")
    printed = cli.run("inspect", cli.write("a.cubin", cubin)).stdout
    assert "sm_80" in printed
    assert "saxpy" in printed


def test_clear_makes_the_next_build_a_miss(cli):
    cli.write("a.cu", new_kernel())
    assert [cli.build("a.cu")["cache"] for _ in range(2)] == ["miss", "memory"]
    cli.run("clear")
    assert cli.build("a.cu")["cache"] == "miss"


def test_doctor_passes_a_sound_node_and_says_what_it_found(cli, daemon):
    printed = cli.run("doctor").stdout
    [toolkit] = daemon.call("ping")["toolkits"]
    for fact in str(daemon.socket), toolkit["version"], "cudadevrt", "driver":
        assert fact in printed


def test_a_name_expression_goes_to_the_source_that_has_it(cli):
    template = cli.write("t.cu", "template <class T> __global__ void t(T *p) { *p = 1; }")
    other = cli.write("o.cu", 'extern "C" __global__ void other(int *it) { *it = 2; }')
    reply = cli.build(other, template, "--name", "t<int>")
    assert reply.kernels.keys() == {"other", reply["names"]["t<int>"]}
