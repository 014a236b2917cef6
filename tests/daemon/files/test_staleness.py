"""A hit is never stale, even once the client trusts its files' stamps in place of their content."""

import os
import random

import pytest

from harness import processes, toolkits
from harness.cli import Cli
from harness.files import overwrite_keeping_mtime, point, settle
from harness.sources import new_kernel, source, stored_number, storing

USES_VALUE = storing("VALUE", before="#include <value.h>")


def build(cli, *options):
    return cli.build("kernel.cu", "--emit", "ptx", "--", *options, output=cli.sandbox / "image")


def settled_value(cli, *options):
    """What kernel.cu stores, once a build and the hit that follows it agree."""
    settle(cli.folder)
    first, second = build(cli, *options).expect("ok"), build(cli, *options).expect("ok")
    assert (second["cache"], second.ptx) == ("memory", first.ptx)
    return stored_number(first.ptx)


def test_an_edit_that_keeps_size_and_mtime_is_seen(cli):
    cli.write("kernel.cu", USES_VALUE)
    cli.write("value.h", "#define VALUE 1")
    assert settled_value(cli, "-I.") == 1
    overwrite_keeping_mtime(cli.folder / "value.h", "#define VALUE 2")
    assert settled_value(cli, "-I.") == 2


def test_a_new_file_earlier_on_the_path_wins_until_it_goes(cli):
    cli.write("kernel.cu", USES_VALUE)
    cli.write("late/value.h", "#define VALUE 1")
    assert settled_value(cli, "-Iearly", "-Ilate") == 1
    cli.write("early/value.h", "#define VALUE 2")
    assert settled_value(cli, "-Iearly", "-Ilate") == 2
    (cli.folder / "early/value.h").unlink()
    assert settled_value(cli, "-Iearly", "-Ilate") == 1


def test_has_include_follows_a_file_that_comes_and_goes(cli):
    probe = '#if __has_include("extra.h")\n#define FOUND 1\n#else\n#define FOUND 0\n#endif'
    cli.write("kernel.cu", storing("FOUND", before=probe))
    assert settled_value(cli) == 0
    cli.write("extra.h", "")
    assert settled_value(cli) == 1
    (cli.folder / "extra.h").unlink()
    assert settled_value(cli) == 0


@pytest.mark.parametrize(
    ("link", "target", "option"),
    [("value.h", "{}/value.h", "-I."), ("current", "{}", "-Icurrent")],
    ids=["to a file", "to a folder"],
)
def test_a_retargeted_symlink_is_followed(cli, link, target, option):
    cli.write("kernel.cu", USES_VALUE)
    cli.write("one/value.h", "#define VALUE 1")
    cli.write("two/value.h", "#define VALUE 2")
    point(cli.folder / link, target.format("one"))
    assert settled_value(cli, option) == 1
    point(cli.folder / link, target.format("two"))
    assert settled_value(cli, option) == 2


def test_a_relative_include_path_means_each_folders_own_headers(daemon, tmp_path):
    with Cli(tmp_path / "a", daemon.socket) as here, Cli(tmp_path / "b", daemon.socket) as there:
        for value, cli in enumerate([here, there]):
            cli.write("kernel.cu", USES_VALUE)
            cli.write("inc/value.h", f"#define VALUE {value}")
        assert [settled_value(cli, "-Iinc") for cli in (here, there, here)] == [0, 1, 0]


def test_a_fifo_in_a_headers_place_is_passed_over_and_never_waited_on(cli):
    cli.write("kernel.cu", USES_VALUE)
    cli.write("late/value.h", "#define VALUE 1")
    os.mkfifo(cli.folder / "value.h")
    assert "value.h" in build(cli, "-I.").expect("compile_failed")["log"]
    assert stored_number(build(cli, "-I.", "-Ilate").ptx) == 1


def change_at_random(folder, chance):
    path = folder / chance.choice(["early", "late"]) / chance.choice(["value.h", "extra.h"])
    text = f"#define {path.stem.upper()} {chance.randrange(3)}\n"
    match chance.choice(["edit", "edit", "replace", "remove", "link"]):
        case "edit" if path.is_file() and not path.is_symlink():
            overwrite_keeping_mtime(path, text)
        case "remove":
            path.unlink(missing_ok=True)
        case "link":
            point(path, folder / "fallback" / "value.h")
        case _:
            (folder / "new").write_text(text)
            (folder / "new").replace(path)


def test_after_any_edits_a_build_equals_a_fresh_nvrtc_compile(cli, nvrtc):
    chance = random.Random(1)
    optional = "#if __has_include(<extra.h>)\n#include <extra.h>\n#endif\n"
    default = "#ifndef EXTRA\n#define EXTRA 9\n#endif\n"
    text = storing("10 * VALUE + EXTRA", before=f"{optional}#include <value.h>\n{default}")
    cli.write("kernel.cu", text)
    for folder in "early", "late", "fallback":
        cli.write(f"{folder}/value.h", "#undef VALUE\n#define VALUE 7\n")
    options = [f"-I{cli.folder / folder}" for folder in ("early", "late", "fallback")]

    tiers = set()
    for step in range(30):
        change_at_random(cli.folder, chance)
        if chance.random() < 0.5:
            settle(cli.folder)
        reply = build(cli, *options).expect("ok")
        assert reply.ptx.rstrip("\0") == nvrtc.ptx(text, *options, arch="sm_90"), f"step {step}"
        tiers.add(reply["cache"])
    assert tiers == {"miss", "memory"}


def test_a_toolkit_header_changed_on_disk_is_seen_by_the_next_build(start_daemon, tmp_path):
    header = toolkits.with_own_headers(tmp_path) / "include/value.h"
    header.write_text("#define VALUE 1")
    daemon = start_daemon(toolkits=[tmp_path])
    assert stored_number(daemon.build(source(USES_VALUE), emit="ptx").ptx) == 1
    overwrite_keeping_mtime(header, "#define VALUE 2")
    assert stored_number(daemon.build(source(USES_VALUE), emit="ptx").ptx) == 2


def test_a_toolkit_whose_compiler_is_removed_serves_no_more_hits(start_daemon, tmp_path):
    daemon = start_daemon(toolkits=[toolkits.with_own_headers(tmp_path)])
    text = new_kernel()
    daemon.build(text)
    for library in tmp_path.glob("lib/libnvrtc.so*"):
        library.unlink()
    processes.wait_until(lambda: "changed on disk" in daemon.log, "the daemon notices")
    assert str(tmp_path) in daemon.fail("unavailable", text).explanation
