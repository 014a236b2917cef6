"""With -MD, make and ninja build a kernel again when, and only when, one of its files changes."""

import os
import re

import pytest

from harness import processes
from harness.cli import Cli
from harness.jobs import HungJob, settled
from harness.paths import CUPJ_CLIENT, REPOSITORY, TOOLKIT, release_of
from harness.sources import BROKEN, BULK, CALLEE, CALLER, SIMPLE, new_kernel, storing

BUILD = "build", "-arch=sm_90"


def rule_in(path):
    """Its targets and its files, of which each must have an empty rule too."""
    rule, *empty = path.read_text().replace("\\\n", "").splitlines()
    targets, files = (side.split() for side in rule.split(":"))
    assert empty == [f"{file}:" for file in files]
    return targets, sorted(files)


def from_the_manual(language):
    manual = (REPOSITORY / "docs/cupj-client.md").read_text()
    [code] = re.findall(rf"^```{language}\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)
    return code


class Project:
    """saxpy.cu, with the manual's rule for it."""

    def __init__(self, cli, daemon, tool):
        self.cli, self.daemon = cli, daemon
        path = f"{CUPJ_CLIENT.parent}:{os.environ['PATH']}"
        self.environment = processes.clean_environment(**cli.variables, PATH=path, MAKEFLAGS=None)
        if tool == "make":
            cli.write("Makefile", from_the_manual("make"))
            self.command, self.cubin = ["make"], cli.folder / "saxpy.cubin"
        else:
            cli.write("CMakeLists.txt", from_the_manual("cmake"))
            self.run("cmake", "-B", "out", "-G", tool)
            self.command, self.cubin = ["cmake", "--build", "out"], cli.folder / "out/saxpy.cubin"

    def run(self, *command):
        return processes.output_of(*command, cwd=self.cli.folder, env=self.environment)

    def write(self, name, text):
        """File times are coarse, so this waits until the file's is later than the cubin's."""
        built = self.cubin.stat().st_mtime_ns if self.cubin.exists() else 0
        processes.wait_until(
            lambda: (self.cli.folder / self.cli.write(name, text)).stat().st_mtime_ns > built,
            "the clock moves",
        )

    def builds(self):
        """Whether the tool found something to do."""
        before = self.daemon.stats()["requests"]
        self.run(*self.command)
        return self.daemon.stats()["requests"] > before

    def has(self, kernel):
        return kernel.encode() in self.cubin.read_bytes()


@pytest.mark.parametrize("tool", ["make", "Ninja", "Unix Makefiles"])
def test_the_manuals_rule_builds_again_after_a_header_changes(cli, daemon, tool):
    project = Project(cli, daemon, tool)
    inner = "odd #1 $x/name.h" if tool == "make" else "with blank/name.h"
    project.write("saxpy.cu", "#include <outer.h>\n__global__ void NAME() {}")
    project.write("include/outer.h", f'#include "{inner}"')
    project.write(f"include/{inner}", "#define NAME first")
    assert project.builds() and project.has("first")
    assert not project.builds()

    project.write(f"include/{inner}", "#define NAME second")
    assert project.builds() and project.has("second")
    assert not project.builds()

    (cli.folder / "include" / inner).unlink()
    for _ in range(2):
        with pytest.raises(AssertionError, match="compile_failed"):
            project.builds()
    project.write("include/outer.h", "#define NAME third")
    assert project.builds() and project.has("third")


def test_it_lists_every_input_and_header_for_every_architecture(cli, nvrtc):
    by_arch = '#if __CUDA_ARCH__ < 900\n#include "old.h"\n#else\n#include "new.h"\n#endif\n'
    unread = '#if 0\n#include "unread.h"\n#endif\n#include <stdint.h>\n'
    files = [
        cli.write("src/a.cu", by_arch + unread + CALLER),
        cli.write("b.ptx", nvrtc.ptx(CALLEE, "-rdc=true", arch="compute_80")),
        *(cli.write(name, "") for name in ("src/old.h", "src/new.h", "pre.h", "sys/piped.h")),
    ]
    cli.write("src/unread.h", "")
    flags = "--arch=80,90,90 -o k.cubin -MD -isystem sys --pre-include pre.h -I."
    for tier in "miss", "memory":
        reply = cli.json("build", *files[:2], "-", *flags.split(), stdin="#include <piped.h>")
        targets, listed = rule_in(cli.folder / "k.d")
        assert (reply["cache"], targets) == (tier, ["k.sm_80.cubin", "k.sm_90.cubin"])
        assert sorted(map(os.path.normpath, listed)) == sorted(files)
        (cli.folder / "k.d").unlink()


def test_a_joined_build_a_disk_hit_and_a_pch_give_the_whole_list(start_daemon, tmp_path):
    daemon = start_daemon("--workers", 3, "--cache-dir", tmp_path / "cache")
    (daemon.folder / "gate.h").touch()
    with HungJob(daemon) as hung, daemon.connect() as second:
        second.send_build(hung.input, **hung.fields, dependencies=True)
        second.call("ping")
        assert "dependencies" not in hung.finish()
        reply = second.reply()
        assert (reply["cache"], reply["dependencies"]) == ("joined", b"gate.h\0")

    def tier_of(number):
        cli.write("k.cu", storing(number, before='#include "bulk.h"'))
        reply = cli.build("k.cu", "-MD", "-MF", f"{number}.d")
        assert rule_in(tmp_path / f"{number}.d") == (["image"], ["bulk.h", "inner.h", "k.cu"])
        return reply["cache"], settled(daemon)["uses"]

    with Cli(tmp_path, socket=daemon.socket) as cli:
        cli.write("bulk.h", '#include "inner.h"\n' + BULK)
        cli.write("inner.h", "")
        assert tier_of(1) == ("miss", 0)
        assert tier_of(2) == ("miss", release_of(TOOLKIT) >= (12, 8))
        daemon.restart()
        assert tier_of(2) == ("disk", 0)


def test_a_client_learns_only_of_files_that_it_was_asked_about(daemon, connection, tmp_path):
    (tmp_path / "h.h").touch()
    source = '#include <stdint.h>\n#if __has_include("h.h")\n#include "h.h"\n#endif' + new_kernel()
    fields = {"dependencies": True, "cwd": str(tmp_path)}
    assert connection.build(source, files=True, **fields)["dependencies"] == b"h.h\0"
    assert daemon.build(source, **fields)["dependencies"] == b""


def test_a_path_is_quoted_as_make_reads_it(cli):
    folder = os.fsdecode(b"a b#$:\\ \xff")
    name = cli.write(f"{folder}/h.h", "")
    cli.run(*BUILD, cli.write("k.cu", "#include <h.h>" + SIMPLE), "-I", folder, "-MD")
    cli.write("Makefile", "k.cubin:\n\t@echo '$^' > seen\ninclude k.d")
    processes.output_of("make", "-B", cwd=cli.folder)
    assert (cli.folder / "seen").read_bytes() == os.fsencode(f"k.cu {name}\n")


@pytest.mark.parametrize(
    "flags, status, message",
    [
        ("broken.cu -o k.cubin -MD", 1, "undeclared_name"),
        ("k.cu -MD -MF absent/k.d", 2, "cannot write absent/k.d"),
        ("k.cu -MD -MFk.d -o absent/k.cubin", 2, "cannot write absent/k.cubin"),
        ("k.cu -MD -MF ./k.cu", 2, "would overwrite k.cu"),
        ("k.cu -MD -MF h.h", 2, "would overwrite h.h"),
        ("k.cu -MD -MF ./new -o new", 2, "would overwrite new"),
        ("k.cu -MD -o a;b", 2, "cannot name a;b"),
        ("k.cu -MF k.d", 2, "-MF needs -MD"),
        ("k.cu -MD -o -", 2, "-MD needs an output file"),
        ("k.cu -MD --json", 2, "-MD needs an output file"),
        ("k.cu -MD -o /dev/null", 2, "-MD needs -MF"),
        ("k.cu -MD -MF - -o k.cubin --json", 2, "both need standard output"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_all_files_as_they_were(cli, flags, status, message):
    files = {"k.cu": '#include "h.h"' + SIMPLE, "broken.cu": BROKEN, "h.h": ""}
    files |= {"k.cubin": "old", "k.d": "old"}
    for name, text in files.items():
        cli.write(name, text)
    assert message in cli.run(*BUILD, *flags.split(), status=status).stderr
    assert {path.name: path.read_text() for path in cli.folder.iterdir()} == files
