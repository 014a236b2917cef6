"""Users are kept apart. These tests take real uids, so they are skipped unless run by root."""

import os
import shutil
from contextlib import ExitStack

import pytest

from harness import jobs, processes, users
from harness.cli import Cli
from harness.daemon import short_folder
from harness.sources import SIMPLE, new_kernel, source, stored_number, storing
from harness.users import ALICE, BOB, SERVICE, as_user, daemon_of_the_service_user

USES_VALUE = storing("VALUE", before='#include "value.h"')


@pytest.fixture(scope="module")
def service(public):
    with daemon_of_the_service_user(public) as daemon:
        yield daemon


@pytest.fixture
def connect():
    with ExitStack() as opened:
        yield lambda uid, daemon: opened.enter_context(users.connect_as(uid, daemon))


@pytest.fixture
def log_in(public, service):
    """Gives a user's CLI, in a new home of mode 0700."""

    def cli_of(uid):
        home = short_folder()
        homes.callback(shutil.rmtree, home)
        os.chown(home, uid, uid)
        return homes.enter_context(
            Cli(home, service.socket, public / "bin/cupj-client", as_user(uid))
        )

    with ExitStack() as homes:
        yield cli_of


def value(cli):
    return stored_number(cli.build("kernel.cu", "--emit", "ptx").expect("ok").ptx)


def test_headers_that_the_daemon_cannot_read_build_for_their_owner(log_in):
    alice, bob = log_in(ALICE), log_in(BOB)
    for number, user in enumerate([alice, bob]):
        user.write("kernel.cu", USES_VALUE)
        user.write("value.h", f"#define VALUE {number}")
    assert processes.run(*as_user(SERVICE), "cat", alice.folder / "value.h").returncode != 0
    assert [value(alice), value(bob), value(alice)] == [0, 1, 0]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        pytest.param('#include "{}"', [], id="include"),
        pytest.param("", ["--pre-include={}"], id="pre-include"),
        pytest.param('__device__ char bytes[] = {{\n#embed "{}"\n}};', [], id="embed"),
        pytest.param('#if __has_include("{}")\n#error it exists\n#endif', [], id="has_include"),
        pytest.param('#line 1 "{}"\nan error, whose line a compiler quotes', [], id="line"),
    ],
)
def test_a_file_that_only_the_daemon_can_read_might_as_well_not_exist(log_in, text, options):
    def all_that_alice_sees():
        alice.run("clear")
        reply = alice.build("kernel.cu", "--", *(option.format(secret) for option in options))
        return reply.code, reply.get("error"), reply["log"], reply.get("images")

    alice, owner = log_in(ALICE), log_in(SERVICE)
    secret = owner.folder / owner.write("secret.h", "the password is swordfish")
    alice.write("kernel.cu", f"{text.format(secret)}\n{SIMPLE}")
    with_the_file = all_that_alice_sees()
    secret.unlink()
    assert with_the_file == all_that_alice_sees()
    assert "swordfish" not in str(with_the_file)


def test_a_client_in_its_own_mount_namespace_gets_its_own_files(daemon, cli):
    cli.write("kernel.cu", storing("VALUE", before=f'#include "{cli.folder}/host/value.h"'))
    cli.write("host/value.h", "#define VALUE 1")
    cli.write("container/value.h", "#define VALUE 2")
    mount = users.with_mount("--bind", cli.folder / "container", cli.folder / "host")
    with Cli(cli.folder, daemon.socket, wrapper=mount) as contained:
        assert [value(cli), value(contained), value(cli)] == [1, 2, 1]


def test_one_users_result_is_no_hit_for_another_in_memory_or_on_disk(
    start_daemon, connect, tmp_path
):
    daemon = start_daemon("--cache-dir", tmp_path)
    tiers = [connect(uid, daemon).build(SIMPLE)["cache"] for uid in (ALICE, BOB, ALICE)]
    assert tiers == ["miss", "miss", "memory"]
    connect(BOB, daemon).call("clear")
    daemon.restart()
    assert [connect(uid, daemon).build(SIMPLE)["cache"] for uid in (ALICE, BOB)] == ["disk", "miss"]


def test_clear_takes_only_the_callers_results(service, connect):
    alice, bob, text = connect(ALICE, service), connect(BOB, service), new_kernel()
    alice.build(text)
    bob.build(text)
    bob.call("clear").expect("ok")
    assert (alice.build(text)["cache"], bob.build(text)["cache"]) == ("memory", "miss")


def test_a_worker_serves_one_job(start_daemon, connect):
    daemon = start_daemon("--workers", 2)
    spares = set()
    for uid in ALICE, ALICE, BOB:
        connect(uid, daemon).build(new_kernel()).expect("ok")
        spares.add(jobs.spare_pid(daemon))
    assert len(spares) == 3


def test_stats_name_only_the_callers_own_jobs_and_results(start_daemon, connect):
    daemon = start_daemon()
    alice, bob = connect(ALICE, daemon), connect(BOB, daemon)
    alice.build(SIMPLE)
    with jobs.HungJob(daemon, connect(ALICE, daemon)):
        hers, his = alice.call("stats"), bob.call("stats")
        assert "hung.cu" not in bob.call("stats", format="prometheus")["text"]
    assert ([job["name"] for job in hers["jobs"]], hers["user"]["entries"]) == (["hung.cu"], 1)
    assert his["jobs"] == [] and (his["user"]["uid"], his["user"]["entries"]) == (BOB, 0)


@pytest.mark.parametrize("uid", [SERVICE, 0], ids=["owner", "root"])
def test_stop_is_for_the_owner_and_root_alone(public, connect, uid):
    with daemon_of_the_service_user(public) as daemon:
        assert connect(ALICE, daemon).call("stop").code == "denied"
        assert connect(uid, daemon).call("stop").code == "ok"
        assert daemon.process.wait(processes.PATIENCE_SECONDS) == 0


def test_stop_is_denied_even_to_root_in_another_pid_namespace(start_daemon, tmp_path):
    daemon = start_daemon()
    with Cli(tmp_path, daemon.socket, wrapper=users.in_pid_namespace()) as contained:
        assert "PID namespace" in contained.run("stop", status=None).stderr
    assert daemon.attempt(SIMPLE).code == "ok"


def test_share_users_shares_results_but_not_headers_or_clear(start_daemon, connect, tmp_path):
    def build(user, number):
        (tmp_path / "value.h").write_text(f"#define VALUE {number}")
        reply = user.build(source(USES_VALUE), emit="ptx", files=True, cwd=str(tmp_path))
        return reply["cache"], stored_number(reply.ptx)

    daemon = start_daemon("--share-users")
    alice, bob = connect(ALICE, daemon), connect(BOB, daemon)
    assert build(alice, 1) == ("miss", 1)
    assert build(bob, 2) == ("miss", 2)
    assert build(bob, 1) == ("memory", 1)
    assert bob.call("clear").code == "denied"
    assert daemon.call("clear")["entries"] == 2


@pytest.mark.parametrize("mode, served", [(0o755, True), (0o777, False)])
def test_an_unnamed_socket_gets_files_only_if_nobody_could_have_planted_it(
    public, service, tmp_path, mode, served
):
    """The client has a /run of the test's own, whose system socket is another user's daemon."""
    run = tmp_path / "run"
    (run / "cupj").mkdir(parents=True)
    (run / "cupj").chmod(mode)
    (run / "cupj/cupj.sock").symlink_to(service.socket)
    with Cli(
        tmp_path, None, public / "bin/cupj-client", users.with_mount("--bind", run, "/run")
    ) as cli:
        cli.write("value.h", "#define VALUE 9\n")
        reply = cli.build(cli.write("k.cu", USES_VALUE))
        assert reply.code == ("ok" if served else "compile_failed") and not cli.private_sockets()
