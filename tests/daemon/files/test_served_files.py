"""Includes mean what they would in the client's own process, and a hit is never stale."""

import os

import pytest

from harness.sources import new_kernel, source, stored_number, storing

USES_VALUE = storing("VALUE", before='#include "value.h"')


class Project:
    """A folder of files, built to PTX by the CLI or over the bare socket."""

    def __init__(self, cli, connection=None):
        self.folder, self.write = cli.folder, cli.write
        self._cli, self._connection = cli, connection

    def build(self, name, *options):
        if not self._connection:
            return self._cli.build(name, "--emit", "ptx", "--", *options)
        input = source((self.folder / name).read_text(), *options, name=name)
        return self._connection.build(input, emit="ptx", files=True, cwd=str(self.folder))

    def value(self, name, *options):
        return stored_number(self.build(name, *options).expect("ok").ptx)


@pytest.fixture(params=["cli", "socket"])
def project(request, cli, connection):
    return Project(cli, connection if request.param == "socket" else None)


def test_an_unchanged_header_is_a_hit(project):
    project.write("value.h", "#define VALUE 1")
    project.write("kernel.cu", USES_VALUE)
    project.build("kernel.cu")
    assert project.build("kernel.cu")["cache"] == "memory"


def test_an_edited_header_gives_the_new_result_and_is_named_as_the_reason(project):
    project.write("value.h", "#define VALUE 1")
    project.write("kernel.cu", f"{USES_VALUE}// {project.folder}")
    assert project.build("kernel.cu")["reason"] == "new"

    project.write("value.h", "#define VALUE 2")
    reply = project.build("kernel.cu")
    assert stored_number(reply.ptx) == 2
    assert reply["reason"].startswith("changed: ")
    assert reply["reason"].endswith("value.h")


def test_a_header_that_appears_mends_a_failed_build(project):
    project.write("late.cu", USES_VALUE)
    assert "value.h" in project.build("late.cu").expect("compile_failed")["log"]
    project.write("value.h", "#define VALUE 3")
    assert project.value("late.cu") == 3


def test_include_paths_are_searched_in_order(project):
    project.write("one/value.h", "#define VALUE 1")
    project.write("two/value.h", "#define VALUE 2")
    project.write("kernel.cu", storing("VALUE", before="#include <value.h>"))
    assert project.value("kernel.cu", "-Ione", "-Itwo") == 1
    assert project.value("kernel.cu", f"--include-path={project.folder}/two", "-Ione") == 2


def test_a_quoted_include_is_sought_beside_the_including_file_first(project):
    project.write("value.h", "#define VALUE 1")
    project.write("src/detail/value.h", "#define VALUE 2")
    project.write("src/detail/outer.h", '#include "value.h"')
    project.write("src/kernel.cu", storing("VALUE", before='#include "detail/outer.h"'))
    assert project.value("src/kernel.cu", "-I.") == 2


def test_a_pre_included_header_is_served_and_watched(project):
    project.write("kernel.cu", storing("VALUE"))
    for value in 1, 2:
        project.write("prelude.h", f"#define VALUE {value}")
        assert project.value("kernel.cu", "--pre-include=prelude.h") == value


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_pragma_once_takes_a_link_for_the_same_file_and_a_copy_for_another(project, link):
    counting = "#pragma once\n+ 1\n"
    project.write("kernel.cu", storing('0\n#include "one.h"\n#include "two.h"\n'))
    project.write("one.h", counting)
    link(project.folder / "one.h", project.folder / "two.h")
    assert project.value("kernel.cu") == 1

    (project.folder / "two.h").unlink()
    project.write("two.h", counting)
    assert project.value("kernel.cu") == 2


def test_an_in_request_header_wins_over_a_file(daemon, tmp_path):
    (tmp_path / "value.h").write_text("#define VALUE 1")
    input = source(USES_VALUE, headers={"value.h": "#define VALUE 2"})
    assert stored_number(daemon.build(input, emit="ptx", files=True, cwd=str(tmp_path)).ptx) == 2


def test_a_waiter_with_different_headers_gets_its_own_result(daemon, tmp_path):
    def send_build(client, value):
        folder = tmp_path / str(value)
        folder.mkdir()
        (folder / "value.h").write_text(f"#define VALUE {value}")
        client.send_build(source(USES_VALUE + "// waits"), emit="ptx", files=True, cwd=str(folder))

    with daemon.connect() as first, daemon.connect() as waiter:
        send_build(first, 1)
        ask = first.receive()  # the compile cannot end until this is answered
        send_build(waiter, 2)
        daemon.call("ping")
        first.answer(ask)
        assert stored_number(first.reply().ptx) == 1
        assert stored_number(waiter.reply().ptx) == 2


def test_a_client_that_offers_no_files_gets_none(daemon, tmp_path):
    header = tmp_path / "value.h"
    header.write_text("#define VALUE 1")
    input = source(storing("VALUE", before=f'#include "{header}"'))
    daemon.build(input, files=True, cwd=str(tmp_path))
    assert "value.h" in daemon.fail("compile_failed", input, cwd=str(tmp_path))["log"]


def test_a_source_with_no_includes_asks_the_client_for_nothing(connection, tmp_path):
    text = new_kernel()
    for _ in "miss", "hit":
        connection.build(text, files=True, cwd=str(tmp_path)).expect("ok")
    assert connection.asked_paths == []


def test_many_headers_take_few_trips_and_one_that_was_only_guessed_is_not_watched(daemon, tmp_path):
    names = [f"{number}.h" for number in range(50)]
    for name in [*names, "unread.h"]:
        (tmp_path / name).write_text("// empty")
    includes = "".join(f"#include <{name}>\n" for name in names)
    (tmp_path / "all.h").write_text(f"{includes}#if 0\n#include <unread.h>\n#endif\n")
    input = source('#include "all.h"' + new_kernel(), "-Inowhere", "-I.")
    with daemon.connect() as connection:
        connection.send_build(input, files=True, cwd=str(tmp_path))
        trips = 0
        while "ask" in (message := connection.receive()):
            connection.answer(message)
            trips += 1
        assert message["ok"] and trips <= 3 and "./unread.h" in connection.asked_paths
        (tmp_path / "unread.h").write_text("// edited")
        assert connection.build(input, files=True, cwd=str(tmp_path))["cache"] == "memory"


@pytest.mark.parametrize("mebibytes, code", [(2, "ok"), (65, "too_large")])
def test_a_large_header_that_was_only_guessed_is_sent_once_it_is_needed(cli, mebibytes, code):
    cli.write("large.h", " " * (mebibytes << 20) + "#define LARGE_WAS_READ\n")
    cli.write("value.h", "#define VALUE 1")
    wanted = '#ifdef LARGE\n#include "large.h"\nLARGE_WAS_READ\n#endif\n'
    cli.write("kernel.cu", USES_VALUE + wanted)
    cli.build("kernel.cu").expect("ok")
    cli.build("kernel.cu", "-DLARGE").expect(code)
