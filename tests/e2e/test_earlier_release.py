"""The programs of an earlier release, and what they stored, work with this one."""

import json
import re

import pytest

from harness import dropin, jobs, processes, toolkits
from harness.cli import Cli
from harness.daemon import Daemon
from harness.dropin import NVRTC, caller, compiling, real_answers
from harness.paths import BUILD, DEPS
from harness.sources import (
    BULK,
    CALLEE,
    CALLER,
    SIMPLE,
    ptx_holding,
    source,
    stored_number,
    storing,
)
from harness.store import Store, wait_for

JOB = [compiling('#include "n.h"\n' + storing("N"), "-I.")]


def build_of(commit):
    build = DEPS / "released" / commit / "build"
    if not (build / "bin/cupjd").exists():
        pytest.skip("./dev test builds it from the git history")
    return build


@pytest.fixture
def earlier(tmp_path):
    """The build tree of release 0.1.0."""
    (tmp_path / "n.h").write_text("#define N 7\n")
    return build_of("aa3574d")


@pytest.fixture
def release_0_4():
    return build_of("60612cd")


def earlier_daemon(earlier, *flags, **options):
    return Daemon(*flags, program=[earlier / "bin/cupjd"], **options)


def test_its_disk_cache_opens_and_its_links_are_served(earlier, start_daemon, nvrtc, tmp_path):
    inputs = nvrtc.relocatable(CALLER), nvrtc.ptx(CALLEE, "-rdc=true")
    with earlier_daemon(earlier, "--cache-dir", tmp_path) as daemon:
        linked, compiled = daemon.build(*inputs), daemon.build(SIMPLE)
    daemon = start_daemon("--cache-dir", tmp_path)
    again = daemon.build(*inputs)
    assert (again["cache"], again.image, again["wall_ms"]) == (
        "disk",
        linked.image,
        linked["wall_ms"],
    )
    # It let one compile's options reach the next, so no compile of its own is trusted.
    again = daemon.build(SIMPLE)
    assert (again["cache"], again.image) == ("miss", compiled.image)
    daemon.restart()
    disk = processes.wait_until(
        lambda: (d := daemon.stats()["disk"])["entries"] and d, "it is open"
    )
    assert (disk["state"], disk["entries"], disk["damaged"]) == ("ok", 3, 0)


def test_its_daemon_cannot_serve_md_and_the_client_says_so(earlier, tmp_path):
    with earlier_daemon(earlier) as daemon, Cli(tmp_path, socket=daemon.socket) as cli:
        done = cli.run("build", cli.write("k.cu", SIMPLE), "-arch=sm_90", "-MD", status=3)
    assert "-MD needs cupjd 0.4.0 or later" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["k.cu", "n.h"]


def test_it_shares_a_fleet_cache_with_this_release(earlier, start_daemon, nvrtc, tmp_path):
    inputs = [(nvrtc.relocatable(CALLER), nvrtc.relocatable(CALLEE, name=name)) for name in "ab"]
    inputs[1] = inputs[1][::-1]
    with Store(tmp_path) as store, earlier_daemon(earlier, *store.flags()) as old:
        new = start_daemon(*store.flags())
        for first, second, link in (old, new, inputs[0]), (new, old, inputs[1]):
            wait_for(first, state="ok")
            wait_for(second, state="ok")
            first.build(*link)
            wait_for(first, uploads=1)
            assert second.build(*link)["cache"] == "remote"


def test_a_result_that_it_made_with_the_wrong_header_is_not_served(earlier, start_daemon, tmp_path):
    flags, newest = ("--cache-dir", tmp_path / "cache"), [toolkits.release(toolkits.NEWEST)]
    (tmp_path / "far").mkdir()
    (tmp_path / "far/n.h").write_text("#define N 8\n")
    text = source(storing("N", before="#include <n.h>"), "-I.", f"-I{tmp_path}/far")

    def number(daemon):
        return stored_number(daemon.build(text, emit="ptx", files=True, cwd=str(tmp_path)).ptx)

    with earlier_daemon(earlier, *flags, toolkits=newest) as daemon:
        assert number(daemon) == 8
    assert number(start_daemon(*flags, toolkits=newest)) == 7


def test_a_link_that_it_should_have_refused_is_not_served(earlier, start_daemon, tmp_path):
    flags, release = ("--cache-dir", tmp_path / "cache"), [toolkits.cuda12()]
    with earlier_daemon(earlier, *flags, toolkits=release) as daemon:
        inputs = [daemon.build(CALLEE, emit=kind).image for kind in ("relocatable", "ltoir")]
        inputs.append(daemon.build(CALLER, emit="ltoir").image)
        daemon.build(*inputs)
    assert (
        "twice" in start_daemon(*flags, toolkits=release).fail("link_failed", *inputs).explanation
    )


def test_a_link_in_which_it_skipped_a_fatbin_is_not_served(earlier, start_daemon, nvrtc, tmp_path):
    joined = b"".join(
        toolkits.compressed_fatbin(nvrtc.relocatable(text)) for text in (CALLEE, SIMPLE)
    )
    with earlier_daemon(earlier, "--cache-dir", tmp_path) as daemon:
        assert not daemon.build(joined).kernels
    assert "kernel" in start_daemon("--cache-dir", tmp_path).build(joined).kernels


def test_its_client_works_and_its_record_warms_a_daemon(earlier, start_daemon, tmp_path):
    # Its drop-in serves only 12.9 and 13.0, whichever toolkit the rest is tested with.
    release = toolkits.release("13.0")
    nvrtc = toolkits.nvrtc_of(release)
    client = earlier / "bin/cupj-client"
    with Cli(tmp_path, socket=start_daemon(toolkits=[release]).socket, program=client) as cli:
        assert cli.build(cli.write("k.cu", SIMPLE)).expect("ok").kernels
        assert "FAULT" not in cli.run("doctor").stdout
        done = cli.run(
            "run", "--require", "--record", "job", "--nvrtc", nvrtc, "--", *caller(JOB, nvrtc.name)
        )
        assert json.loads(done.stdout) == real_answers(JOB, nvrtc, cwd=tmp_path)

    daemon = start_daemon(toolkits=[release])
    with Cli(tmp_path, socket=daemon.socket) as cli:
        assert "1 built, 0 already there, 0 skipped" in cli.run("warm", "job").stderr
    assert dropin.run_answers(daemon, JOB, nvrtc, cwd=tmp_path)[1] == ["by the daemon (memory)"]


def test_its_client_builds_with_the_toolkit_under_test(earlier, daemon, tmp_path):
    with Cli(tmp_path, socket=daemon.socket, program=earlier / "bin/cupj-client") as cli:
        cli.write("k.cu", storing("N", before='#include "n.h"'))
        assert stored_number(cli.build("k.cu", "--emit", "ptx").ptx) == 7


def test_under_run_its_daemon_is_passed_over_for_a_private_one(earlier, tmp_path):
    with earlier_daemon(earlier) as daemon, Cli(tmp_path, socket=daemon.socket) as cli:
        cli.variables.update(
            dropin.sanitizer_variables(), CUPJ_DEBUG=1, LD_LIBRARY_PATH=NVRTC.parent
        )
        done = cli.run("run", "--require", "--", *caller(JOB))
        assert dropin.routes(done.stderr) == ["by the daemon (miss)"]
        assert daemon.stats()["compiles"] == 0


def test_of_the_cache_of_0_4_only_what_a_fix_could_change_is_passed_over(
    release_0_4, start_daemon, nvrtc, tmp_path
):
    release = toolkits.release("13.0")
    flags, library = ("--cache-dir", tmp_path / "cache"), toolkits.nvrtc_of(release)
    (tmp_path / "n.h").write_text("#define N 7\n")
    (tmp_path / "k.ptx").write_text(ptx_holding(1))
    letter = storing("n", "constexpr int n = __FILE__[8];")

    def results(daemon, build, folder):
        """Where each of five results comes from."""
        tiers = [daemon.build(*inputs)["cache"] for inputs in ([SIMPLE], [CALLER, CALLEE])]
        with Cli(tmp_path, socket=daemon.socket, program=build / "bin/cupj-client") as cli:
            cli.variables.update(CUPJ_DEBUG=1, LD_LIBRARY_PATH=library.parent, TMPDIR="/tmp")
            named = [*compiling(letter, name=f"/tmp/{folder}/k.cu"), ["whole", "PTX"]]
            done = cli.run("run", "--", *caller([*JOB, named], library))
            assert stored_number(json.loads(done.stdout)[1][-2]) == ord(folder[3])
            ptxas = cli.run("run", "--", toolkits.ptxas_program(), "-arch=sm_90", "k.ptx")
        return tiers + re.findall(r"\((\w+)\)$", done.stderr + ptxas.stderr, re.MULTILINE)

    with earlier_daemon(release_0_4, *flags, toolkits=[release]) as daemon:
        assert results(daemon, release_0_4, "tmpaaaaaa") == ["miss"] * 5
    daemon = start_daemon(*flags, toolkits=[release])
    assert results(daemon, BUILD, "tmpbbbbbb") == ["disk", "disk", "disk", "miss", "miss"]
    assert daemon.stats()["disk"]["damaged"] == 0


def test_a_result_that_0_4_made_with_a_misleading_pch_is_passed_over(
    release_0_4, start_daemon, tmp_path
):
    flags, release = ("--cache-dir", tmp_path / "cache"), [toolkits.release("13.0")]
    pasted = "#define JOIN(a, b) a##b\nconstexpr int n = sizeof JOIN(__BASE, _FILE__);\n"
    (tmp_path / "big.h").write_text(BULK + pasted)

    def length(daemon, serial):
        text = source(storing(f"n + 0 * {serial}", '#include "big.h"'), "-I.", name="k.cu")
        reply = daemon.build(text, emit="ptx", files=True, cwd=str(tmp_path))
        jobs.settled(daemon)
        return stored_number(reply.ptx)

    with earlier_daemon(release_0_4, *flags, toolkits=release) as daemon:
        assert [length(daemon, serial) for serial in range(3)][-1] != len("k.cu\0")
    assert length(start_daemon(*flags, toolkits=release), 2) == len("k.cu\0")


def test_the_client_of_0_4_is_served_and_its_record_warms_a_daemon(
    release_0_4, start_daemon, tmp_path
):
    (tmp_path / "n.h").write_text("#define N 7\n")
    program = release_0_4 / "bin/cupj-client"
    with Cli(tmp_path, socket=start_daemon().socket, program=program) as cli:
        cli.variables["LD_LIBRARY_PATH"] = NVRTC.parent
        done = cli.run("run", "--require", "--record", "job", "--", *caller(JOB))
        assert json.loads(done.stdout) == real_answers(JOB, cwd=tmp_path)
    daemon = start_daemon()
    with Cli(tmp_path, socket=daemon.socket) as cli:
        assert "1 built" in cli.run("warm", "job").stderr
    assert dropin.run_answers(daemon, JOB, cwd=tmp_path)[1] == ["by the daemon (memory)"]
