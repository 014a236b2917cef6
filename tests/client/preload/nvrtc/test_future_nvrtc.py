"""A release that cupj has never seen is served where that is safe, and never gets a wrong answer.
See tests/programs/future_nvrtc.c."""

import pytest

from harness import preload, processes, toolkits
from harness.cli import Cli
from harness.preload import build_user, compiling, linked_against, real_answers, run_answers

K = 'extern "C" __global__ void k(int *p) { *p = FLAVOUR + 0; }\n'
CREATE, COMPILE = ["create", K, "a.cu", {}], ["compile", ["-DFLAVOUR=1", "--widget"]]
PTX, WIDGET = ["whole", "PTX"], ["whole", "Widget"]


@pytest.fixture
def future(tmp_path):
    return toolkits.future_nvrtc(tmp_path / "future")


@pytest.fixture
def compare(future, start_daemon, tmp_path):
    """Runs programs alone and under `run`, which must agree. Returns the routes and the daemon."""

    def both(programs, quirk="none"):
        future.with_name(quirk).touch()
        daemon = start_daemon(toolkits=[future])
        got, routes = run_answers(daemon, programs, future, cwd=tmp_path)
        assert got == real_answers(programs, future, cwd=tmp_path)
        return routes, daemon

    return both


def test_an_unknown_output_is_served_and_holds_each_callers_own_folder(compare, future, tmp_path):
    folders = [str(tmp_path), str(future.parent)] * 2
    routes, _ = compare([["in", folder, [CREATE, COMPILE, WIDGET, PTX]] for folder in folders])
    assert routes == ["by the daemon (miss)"] * 2 + ["by the daemon (memory)"] * 2


def test_an_unknown_output_is_named_in_the_reply_and_on_disk(future, start_daemon, tmp_path):
    daemon = start_daemon("--cache-dir", tmp_path / "cache", toolkits=[future])
    for tier in "miss", "disk":
        source = {"data": K, "options": COMPILE[1]}
        reply = daemon.build(source, arch=None, exact=True, cwd="/a/b")
        assert reply["cache"] == tier
        assert {each["type"]: each["data"] for each in reply["images"]}["widget"] == b"b/a/"
        daemon.restart()


def test_unknown_exports_that_only_get_something_do_not_turn_it_off(compare):
    calls = [["has", "nvrtcSetFlavour"], ["has", "nvrtcGetTileIR"], ["has", "nvrtcNone"]]
    calls += [["call", "nvrtcGetSum", *range(9), 100.5], CREATE, ["compile", ["-DFLAVOUR"]], WIDGET]
    assert compare([calls])[0] == ["by the daemon (miss)"]


def test_an_unknown_question_about_a_served_program_gets_the_real_answer(compare):
    [served, again], _ = compare([[CREATE, COMPILE, ["call", "nvrtcGetWidgetLength", "program"]]])
    assert served == "by the daemon (miss)" and again.startswith("again in this process")


def test_an_unknown_setting_keeps_what_it_may_change_in_the_process(compare):
    usual = [CREATE, COMPILE, PTX]
    for_one = [CREATE, ["call", "nvrtcSetFlavour", "program", 7], COMPILE, PTX]
    routes, _ = compare([for_one, usual, [["call", "nvrtcSetDefaultFlavour", 8]], usual])
    assert [route.split()[0] for route in routes] == ["in", "by", "in"]
    assert "nvrtcSetDefaultFlavour" in routes[2]


@pytest.mark.parametrize("flags, route", [([], "by the daemon"), (["-DFLAVOURED"], "in this")])
def test_a_linked_program_is_served_unless_it_needs_an_unknown_export(
    future, tmp_path, flags, route
):
    user = build_user(tmp_path / "user", *flags, *linked_against(future))
    variables = {"LD_LIBRARY_PATH": future.parent, **preload.sanitizer_variables()}
    with Cli(tmp_path) as cli:
        cli.variables.update(variables, CUPJ_DEBUG=1)
        done = cli.run("run", "--", user, "linked")
    alone = processes.output_of(user, "linked", env=processes.clean_environment(**variables))
    [went] = preload.routes(done.stderr)
    assert done.stdout == alone and went.startswith(route)


def test_a_compile_that_the_sandbox_denied_something_is_not_trusted(compare):
    program = [CREATE, ["compile", ["-DFLAVOUR=1", "--settings"]], PTX]
    routes, daemon = compare([program, program], "reads-settings")
    assert (
        routes == ["in this process (NVRTC called openat(/dev/null), which the sandbox denies)"] * 2
    )
    assert daemon.stats()["memory"]["entries"] == 0


@pytest.mark.parametrize(
    "quirk, feature, needs_it",
    [
        ("ignores-near-headers", "includes", compiling('#include "none.h"')),
        ("drops-line-info", "debug_info", compiling(K, "-DFLAVOUR", "-G")),
        ("has-odd-getter", "new_outputs", [CREATE, COMPILE, WIDGET]),
    ],
)
def test_what_fails_the_start_up_test_is_off_and_the_rest_works(
    compare, tmp_path, quirk, feature, needs_it
):
    routes, daemon = compare([compiling(K, "-DFLAVOUR"), needs_it], quirk)
    assert routes[0] == "by the daemon (miss)" and "in this process" in routes[-1]
    off = daemon.call("ping")["toolkits"][0]["off"]
    assert off.keys() == {feature, "pch"}  # it has no functions for precompiled headers
    assert f"{feature} is off: the start-up test" in daemon.log
    with Cli(tmp_path, socket=daemon.socket) as cli:
        assert off[feature] in cli.run("doctor", status=None).stdout
