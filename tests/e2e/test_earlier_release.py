"""The programs of an earlier release, and what they stored, work with this one."""

import json

import pytest

from harness import dropin, processes, toolkits
from harness.cli import Cli
from harness.daemon import Daemon
from harness.dropin import NVRTC, caller, compiling, real_answers
from harness.paths import DEPS
from harness.sources import CALLEE, CALLER, SIMPLE, stored_number, storing
from harness.store import Store, wait_for

JOB = [compiling('#include "n.h"\n' + storing("N"), "-I.")]


@pytest.fixture(params=["aa3574d"])
def earlier(request, tmp_path):
    """Its build tree."""
    build = DEPS / "released" / request.param / "build"
    if not (build / "bin/cupjd").exists():
        pytest.skip("./dev test builds it from the git history")
    (tmp_path / "n.h").write_text("#define N 7\n")
    return build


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
    source = {
        "data": storing("N", before="#include <n.h>"),
        "options": ["-I.", f"-I{tmp_path}/far"],
    }

    def number(daemon):
        return stored_number(daemon.build(source, emit="ptx", files=True, cwd=str(tmp_path)).ptx)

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
