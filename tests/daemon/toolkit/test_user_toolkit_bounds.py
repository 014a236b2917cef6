"""A library that a client brings may be any code. It gets nothing, and what it costs is bounded.
See tests/programs/odd_nvrtc.c."""

import functools
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from harness import processes, users
from harness.paths import CUPJD, REPOSITORY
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


def size_of(files):
    return sum(map(len, files.values()))


def offer(connection, files, stamp="stamp", **sent):
    return connection.call("bring", stamp=stamp, path="/odd\n.so", size=size_of(files), **sent)


def bring(connection, files, stamp="stamp"):
    """What the library does."""
    reply = offer(connection, files, stamp)
    return offer(connection, files, stamp, **files) if reply.get("send") else reply


def exactly(connection, toolkit, source=SIMPLE):
    return connection.build(source, arch=None, exact=True, toolkit=toolkit)


def held(daemon):
    return daemon.stats()["user_toolkits"]


def files_in_memory(daemon):
    """Counted in the processes, and not as the daemon believes."""
    found = set()
    for pid in daemon.pid, *daemon.worker_pids():
        for fd in Path(f"/proc/{pid}/fd").glob("*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                if "user-toolkit" in os.readlink(fd):
                    found.add(fd.stat().st_ino)
    return len(found)


def user_processes(daemon):
    return [pid for pid in daemon.worker_pids() if "user" in processes.command_of(pid)]


@pytest.mark.parametrize(
    "flag, cause",
    [
        ("-DDEED=open_file", "openat("),
        ("-DDEED=make_socket", "socket()"),
        ("-DDEED=fork_child", "clone()"),
        ("-DDEED=spin", "hung"),
        ("-DDEED=crash", "crashed"),
        ("-DDEED=hog", "too much memory"),
        ("-DDEED=hog_unseen", "too much memory"),
        ("-DMINOR=7", "libnvrtc-builtins.so.13.7"),
        ("-DnvrtcGetLTOIRSize=nvrtcGetNVVMSize", "needs NVRTC 12.0 or later"),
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


def test_a_library_cannot_write_to_its_fork_servers_socket_or_the_daemons_files(
    start_daemon, tmp_path
):
    left_open = tmp_path / "lock"
    daemon = start_daemon(program=["bash", "-c", f'exec "$@" 9>>{left_open}', "-", CUPJD])
    with daemon.connect() as connection:
        reply = bring(connection, odd_nvrtc("-DDEED=babble")).expect("ok")
        for _ in range(2):
            exactly(connection, reply["toolkit"], new_kernel()).expect("worker_died")
    assert left_open.read_text() == "" and "xxx" not in daemon.log


@pytest.mark.parametrize("deed", ["hog", "hog_unseen"])
def test_its_compiles_are_held_to_job_memory(start_daemon, deed):
    with start_daemon("--job-memory", "400M").connect() as connection:
        toolkit = bring(connection, odd_nvrtc()).expect("ok")["toolkit"]
        exactly(connection, toolkit, deed).expect("worker_died")


def test_no_upload_waits_with_its_files_open(start_daemon):
    daemon, sleeper = start_daemon(), odd_nvrtc("-DDEED=sleep_long")
    with daemon.connect() as first, daemon.connect() as second:
        for n in range(8):
            first.send("bring", stamp=str(n), path="/a", size=size_of(sleeper), **sleeper)
        processes.wait_until(lambda: held(daemon)["uploads"] == 8, "they have arrived")
        other = odd_nvrtc()
        assert "being tested" in offer(second, other, **other).expect("busy").explanation
        assert files_in_memory(daemon) == 2


def test_one_that_a_build_still_uses_keeps_its_room(start_daemon):
    daemon = start_daemon("--user-toolkit-size", "140M", "--workers", 1)
    versions = [odd_nvrtc(padding=n) for n in range(3)]
    with daemon.connect() as connection:
        with daemon.connect() as builder:
            for count, files in enumerate(versions[:2], 1):  # each replaces the last
                toolkit = offer(connection, files, **files).expect("ok")["toolkit"]
                builder.send_build("sleep_long", arch=None, exact=True, toolkit=toolkit)
                processes.wait_until(
                    lambda count=count: (
                        daemon.stats()["queue"] + daemon.stats()["compiles"] == count
                    ),
                    "it has begun",
                )
            offer(connection, versions[2], **versions[2]).expect("busy")
            assert (held(daemon)["entries"], files_in_memory(daemon)) == (2, 4)
        processes.wait_until(lambda: files_in_memory(daemon) == 2, "the replaced one has gone")
        offer(connection, versions[2], **versions[2]).expect("ok")


def test_others_wait_for_a_sender_only_while_it_is_there(start_daemon):
    daemon, files = start_daemon(), odd_nvrtc()
    with daemon.connect() as waiter:
        with daemon.connect() as sender:
            assert offer(sender, files)["send"]
            waiter.send("bring", stamp="stamp", path="/a", size=size_of(files))
            assert "version" in waiter.call("ping")
        # Its turn would last for thousands of these.
        for _ in range(100):
            waiter.send("ping")
            if "send" in waiter.reply():
                return
    pytest.fail("the next client was not told to send")


def test_a_refusal_is_not_passed_on_to_another_user(start_daemon):
    daemon, files = start_daemon(), odd_nvrtc()
    with users.connect_as(ALICE, daemon) as alice, users.connect_as(BOB, daemon) as bob:
        sleeper = odd_nvrtc("-DDEED=sleep_long")
        for count, connection in enumerate((alice, bob), 1):
            connection.send("bring", stamp="a", path="/a", size=size_of(sleeper), **sleeper)
            processes.wait_until(lambda: len(user_processes(daemon)) == 2, "it is being tested")
            os.kill(user_processes(daemon)[0], signal.SIGKILL)
            connection.reply().expect("denied")
            processes.wait_until(lambda: not user_processes(daemon), "its processes have gone")
            assert held(daemon)["refusals"] == count
        bring(bob, files).expect("ok")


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
        assert files_in_memory(daemon) == 0
        assert "bring it again" in exactly(connection, toolkit).expect("unavailable").hint


def test_a_users_oldest_leaves_past_the_limit_user_toolkits(start_daemon):
    daemon = start_daemon("--user-toolkit-size", "2G")
    limit = daemon.call("ping")["limits"]["user_toolkits"]
    with daemon.connect() as connection:
        names = [
            bring(connection, odd_nvrtc(padding=n), str(n)).expect("ok")["toolkit"]
            for n in range(limit + 1)
        ]
        assert offer(connection, odd_nvrtc(), "never sent")["send"]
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
