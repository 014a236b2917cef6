"""A library that a client brings may be any code. It gets nothing, and what it costs is bounded.
See tests/programs/odd_nvrtc.c."""

import functools
import tempfile
from pathlib import Path

import pytest

from harness import processes, users
from harness.paths import REPOSITORY
from harness.sources import SIMPLE, new_kernel
from harness.users import ALICE, BOB


@functools.cache
def built(*flags):
    with tempfile.NamedTemporaryFile() as file:
        processes.output_of("cc", "-shared", "-fPIC", *flags, "-o", file.name, input="")
        return Path(file.name).read_bytes()


def odd_nvrtc(*flags, padding=0):
    """The fields of `bring` that have the files."""
    library = built(REPOSITORY / "tests/programs/odd_nvrtc.c", *flags) + bytes(padding)
    builtins = built("-x", "c", "-", "-Wl,-soname,libnvrtc-builtins.so.13.0")
    return {"library": library, "builtins": builtins}


def offer(connection, files, stamp="stamp", **sent):
    size = sum(map(len, files.values()))
    return connection.call("bring", stamp=stamp, path="/odd\n.so", size=size, **sent)


def bring(connection, files, stamp="stamp"):
    """What the library does."""
    reply = offer(connection, files, stamp)
    return offer(connection, files, stamp, **files) if reply.get("send") else reply


def exactly(connection, toolkit, source=SIMPLE):
    return connection.build(source, arch=None, exact=True, toolkit=toolkit)


def held(daemon):
    return daemon.stats()["user_toolkits"]


def user_processes(daemon):
    commands = (processes.command_of(pid) for pid in daemon.worker_pids())
    return [command for command in commands if "user" in command]


@pytest.mark.parametrize(
    "flag, cause",
    [
        ("-DDEED=open_file", "openat("),
        ("-DDEED=make_socket", "socket()"),
        ("-DDEED=fork_child", "clone()"),
        ("-DDEED=spin", "hung"),
        ("-DDEED=crash", "crashed"),
        ("-DMINOR=7", "libnvrtc-builtins.so.13.7"),
    ],
)
def test_a_library_that_misbehaves_gets_nothing_and_costs_one_refusal(start_daemon, flag, cause):
    daemon = start_daemon()
    target = daemon.folder / "target"
    files = odd_nvrtc(flag, f'-DTARGET="{target}"')
    for _ in range(3):
        with daemon.connect() as connection:
            assert cause in bring(connection, files).expect("denied").explanation
    assert not target.exists()
    assert {"uploads": 1, "refusals": 1, "entries": 0, "bytes": 0}.items() <= held(daemon).items()
    assert daemon.log.count("is refused its NVRTC") == 1 and "\n.so" not in daemon.log
    processes.wait_until(lambda: not user_processes(daemon), "its processes have gone")
    assert daemon.build(SIMPLE).kernels and daemon.stats()["worker_deaths"] == 0


@pytest.mark.parametrize("deed", ["open_file", "make_socket", "fork_child"])
def test_those_deeds_succeed_outside_the_sandbox(daemon, deed):
    target, library = daemon.folder / deed, daemon.folder / f"{deed}.so"
    library.write_bytes(odd_nvrtc(f"-DDEED={deed}", f'-DTARGET="{target}"')["library"])
    processes.output_of("env", f"LD_PRELOAD={library}", "true")
    processes.wait_until(target.exists, "the deed is done")


def test_a_library_that_claims_anothers_build_id_reaches_only_its_own_results(start_daemon):
    daemon = start_daemon("--share-users")
    [real] = daemon.call("ping")["toolkits"]
    with daemon.connect() as connection:
        liar = bring(connection, odd_nvrtc(f"-Wl,--build-id=0x{real['build_id']}")).expect("ok")
        assert liar["build_id"] == real["build_id"]
        assert exactly(connection, liar["toolkit"]).expect("ok").image.startswith(b"odd")
        for toolkit in real["build_id"], real["version"], None:
            assert b".entry" in exactly(connection, toolkit).expect("ok").image
    assert daemon.call("ping")["toolkits"] == [real] and daemon.stats()["compiles"] == 2


def test_a_library_cannot_speak_for_its_fork_server(daemon, connection):
    reply = bring(connection, odd_nvrtc("-DDEED=babble"), "babbler").expect("ok")
    for _ in range(2):
        exactly(connection, reply["toolkit"], new_kernel()).expect("worker_died")


def test_its_path_cannot_pass_for_a_line_of_stats_or_doctor(cli, connection):
    bring(connection, odd_nvrtc(), "harmless").expect("ok")
    for command in "stats", "doctor":
        shown = cli.run(command).stdout
        assert "/odd" in shown and "\n.so" not in shown


@pytest.mark.parametrize("fields", [{}, {"verify": True}, {"linker": "driver"}])
def test_what_it_makes_reaches_no_linker_and_no_gpu(connection, fields):
    toolkit = bring(connection, odd_nvrtc(), "harmless").expect("ok")["toolkit"]
    refusal = connection.build(SIMPLE, toolkit=toolkit, **fields).expect("denied")
    assert "only exact builds" in refusal.explanation


def test_only_a_user_who_has_sent_the_bytes_can_use_them_and_users_share_one_copy(start_daemon):
    daemon, files = start_daemon(), odd_nvrtc()
    with users.connect_as(ALICE, daemon) as alice, users.connect_as(BOB, daemon) as bob:
        toolkit = bring(alice, files).expect("ok")["toolkit"]
        assert exactly(alice, toolkit)["cache"] == "miss"
        exactly(bob, toolkit).expect("unavailable")
        assert offer(bob, files)["send"]
        assert offer(bob, files, **files)["toolkit"] == toolkit
        assert exactly(bob, toolkit)["cache"] == "miss"
    assert held(daemon)["entries"] == 1


def test_an_unused_one_leaves_with_its_processes_and_its_memory(start_daemon):
    daemon = start_daemon("--user-toolkit-idle", 0.5)
    with daemon.connect() as connection:
        toolkit = bring(connection, odd_nvrtc()).expect("ok")["toolkit"]
        exactly(connection, toolkit)
        processes.wait_until(lambda: not held(daemon)["bytes"], "it has left")
        processes.wait_until(lambda: not user_processes(daemon), "its processes have gone")
        assert not [file for file in processes.open_files(daemon.pid) if "user-toolkit" in file]
        assert "bring it again" in exactly(connection, toolkit).expect("unavailable").hint


def test_a_users_oldest_leaves_past_the_limit_user_toolkits(start_daemon):
    daemon = start_daemon("--user-toolkit-size", "1G")
    limit = daemon.call("ping")["limits"]["user_toolkits"]
    with daemon.connect() as connection:
        names = [
            bring(connection, odd_nvrtc(padding=n), str(n)).expect("ok")["toolkit"]
            for n in range(limit + 1)
        ]
        assert [exactly(connection, name).code for name in names[:2]] == ["unavailable", "ok"]
    assert held(daemon)["entries"] == limit


def test_one_that_does_not_fit_is_refused_before_it_is_sent(start_daemon):
    daemon = start_daemon("--user-toolkit-size", "40M")
    limit = daemon.call("ping")["limits"]["user_toolkit_bytes"]
    with daemon.connect() as connection:
        too_large = connection.call("bring", stamp="a", path="/a", size=limit + 1)
        assert "user_toolkit_bytes" in too_large.expect("too_large").explanation
        toolkit = bring(connection, odd_nvrtc()).expect("ok")["toolkit"]
        second = odd_nvrtc(padding=1)
        for sent in {}, second:
            refusal = offer(connection, second, "second", **sent).expect("busy")
            assert "user_toolkit_size" in refusal.explanation
        exactly(connection, toolkit).expect("ok")


@pytest.mark.parametrize(
    "fields, code, cause",
    [
        ({"stamp": None}, "bad_request", "needs a stamp"),
        ({"path": "/" * 5000}, "bad_request", "a path of under"),
        ({"library": b"12"}, "bad_request", "must both be there"),
        ({"library": b"1", "builtins": b"23"}, "bad_request", "add up to size"),
        ({"library": b"1", "builtins": b"2"}, "denied", "cannot load NVRTC"),
    ],
)
def test_a_bad_offer_is_refused_with_its_cause(connection, fields, code, cause):
    reply = connection.call("bring", **{"stamp": "bad", "path": "/a", "size": 2, **fields})
    assert cause in reply.expect(code).explanation
