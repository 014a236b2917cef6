"""One daemon serves each user's own NVRTC, which it cannot read."""

import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from harness import preload, processes, toolkits, users
from harness.cli import Cli
from harness.daemon import short_folder
from harness.paths import BUILD, TOOLKIT, release_of
from harness.preload import caller, compiling
from harness.sources import SIMPLE
from harness.store import Store, wait_for
from harness.users import ALICE, BOB, SERVICE, as_user, daemon_of_the_service_user

# The two smallest that are not the daemon's own.
WHEELS = [each for each in ("12.0", "12.1", "12.9") if each != "{}.{}".format(*release_of(TOOLKIT))]


def install(release, folder):
    """Copies a wheel's NVRTC and its builtins, and returns the former."""
    nvrtc = toolkits.nvrtc_of(toolkits.release(release))
    for file in nvrtc, *nvrtc.parent.glob("libnvrtc-builtins.so.*"):
        shutil.copy(file, folder)
    return folder / nvrtc.name


def figures(daemon):
    stats = daemon.stats()
    return stats["user_toolkits"]["uploads"], stats["compiles"]


class User:
    """Has a home of mode 0700, with a wheel and a program that uses it."""

    def __init__(self, stack, public, uid, release):
        self.home = short_folder()
        stack.callback(shutil.rmtree, self.home)
        self.nvrtc = install(release, self.home)
        self.job = preload.build_user(self.home / "job"), "open", self.nvrtc
        os.chown(self.home, uid, uid)
        self.cli = stack.enter_context(
            Cli(self.home, program=public / "bin/cupj-client", wrapper=as_user(uid))
        )
        self.cli.variables.update(preload.sanitizer_variables(), CUPJ_DEBUG=1)
        self.plain = processes.output_of(*self.job, cwd=self.home)

    def run(self, daemon, *arguments):
        self.cli.variables["CUPJ_SOCKET"] = daemon.socket
        return self.cli.run(*arguments)

    def compile(self, daemon):
        """Returns the tier."""
        done = self.run(daemon, "run", "--require", "--", *self.job)
        [route] = preload.routes(done.stderr)
        assert done.stdout == self.plain and "private" not in done.stderr
        return route.removeprefix("by the daemon ").strip("()")


@pytest.fixture
def stack():
    with ExitStack() as entered:
        yield entered


def test_a_daemon_of_another_uid_serves_two_users_wheels_that_it_cannot_read(public, stack):
    daemon = stack.enter_context(daemon_of_the_service_user(public))
    alice, bob = User(stack, public, ALICE, WHEELS[0]), User(stack, public, BOB, WHEELS[1])
    assert alice.plain != bob.plain
    for user in alice, bob:
        assert "denied" in processes.run(*as_user(SERVICE), "cat", user.nvrtc).stderr
    assert [user.compile(daemon) for user in (alice, bob) * 2] == ["miss"] * 2 + ["memory"] * 2
    assert figures(daemon) == (2, 2)

    def brought(stats):
        return [(each["uid"], each["version"][:4], each["path"]) for each in stats["brought"]]

    both = [(ALICE, WHEELS[0], str(alice.nvrtc)), (BOB, WHEELS[1], str(bob.nvrtc))]
    assert brought(daemon.stats()) == both
    assert brought(json.loads(bob.run(daemon, "stats", "--json").stdout)) == both[1:]
    for command in "stats", "doctor":
        shown = bob.run(daemon, command).stdout
        assert str(bob.nvrtc) in shown and str(alice.nvrtc) not in shown


def test_eight_ranks_make_one_upload_and_one_compile_and_another_node_none(public, stack):
    folder = short_folder()
    stack.callback(shutil.rmtree, folder)
    store = stack.enter_context(Store(folder))
    store.key.chmod(0o600)
    for path in folder, store.key:
        os.chown(path, SERVICE, SERVICE)
    first, second = (
        stack.enter_context(daemon_of_the_service_user(public, *store.flags())) for _ in range(2)
    )
    for node in first, second:
        wait_for(node, state="ok")
    alice = User(stack, public, ALICE, WHEELS[0])
    with ThreadPoolExecutor(8) as ranks:
        tiers = list(ranks.map(alice.compile, [first] * 8))
    assert tiers.count("miss") == 1 and figures(first) == (1, 1)
    wait_for(first, uploads=1)
    assert alice.compile(second) == "remote" and figures(second) == (1, 0)


def test_a_changed_file_is_noticed_and_the_same_bytes_keep_their_results(start_daemon, tmp_path):
    daemon = start_daemon()
    nvrtc = install(WHEELS[0], tmp_path)
    job = [compiling(SIMPLE)]

    def served():
        got, [route] = preload.run_answers(daemon, job, nvrtc, ["--require"])
        assert got == preload.real_answers(job, nvrtc)
        return route.removeprefix("by the daemon "), figures(daemon)[0], got

    first = served()
    assert first[:2] == ("(miss)", 1) and served()[:2] == ("(memory)", 1)
    nvrtc.touch()
    assert served()[:2] == ("(memory)", 1)

    # This changes each PTX, and leaves the build id, the inode, the size and the time of writing.
    before = nvrtc.stat()
    nvrtc.write_bytes(nvrtc.read_bytes().replace(b"Cuda compilation", b"Coda compilation"))
    os.utime(nvrtc, ns=(before.st_atime_ns, before.st_mtime_ns))
    changed = served()
    assert changed[:2] == ("(miss)", 2) and changed[2] != first[2]


def test_builtins_that_an_upgrade_has_left_are_passed_over(start_daemon, tmp_path):
    install("12.0", tmp_path)
    nvrtc = install("12.1", tmp_path)
    daemon = start_daemon(toolkits=[toolkits.cuda12()])
    _, routes = preload.run_answers(daemon, [compiling(SIMPLE)], nvrtc, ["--require"])
    assert routes == ["by the daemon (miss)"] and figures(daemon) == (1, 1)


def test_a_part_of_the_start_up_test_that_is_killed_is_repeated(start_daemon):
    daemon, nvrtc = start_daemon(), toolkits.nvrtc_of(toolkits.release(WHEELS[0]))

    def trials():
        servers = (pid for pid in daemon.worker_pids() if "user" in processes.command_of(pid))
        found = processes.children(next(servers, daemon.pid))
        return found if len(found) > 3 else job.done()

    with ThreadPoolExecutor() as pool:
        job = pool.submit(preload.run_answers, daemon, [compiling(SIMPLE)], nvrtc, ["--require"])
        running = processes.wait_until(trials, "several parts run")
        if running is True:
            pytest.skip("the start-up test was over too soon")
        with suppress(ProcessLookupError):
            os.kill(min(running), signal.SIGKILL)
    [brought] = daemon.stats()["brought"]
    assert job.result()[1] == ["by the daemon (miss)"] and set(brought["off"]) <= {"pch"}


def test_a_process_brings_its_nvrtc_again_once_that_has_left(start_daemon, tmp_path):
    daemon = start_daemon("--cache-dir", tmp_path / "cache")
    nvrtc = toolkits.nvrtc_of(toolkits.release(WHEELS[0]))
    job = [compiling(SIMPLE), ["wait"], compiling(SIMPLE), ["wait"], compiling(SIMPLE, "-DNEW")]
    environment = preload.preloading(daemon.socket, nvrtc, CUPJ_REQUIRE=1)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        caller(job, preload.soname(nvrtc)), env=environment, text=True, **pipes
    ) as process:

        def go_on_after(event):
            said = ""
            while (line := process.stderr.readline()) != "waiting\n":
                assert line, said
                said += line
            event()
            print(file=process.stdin, flush=True)
            return said

        def kill_its_fork_server():
            for pid in processes.children(daemon.pid):
                os.kill(pid, signal.SIGKILL)

        said = go_on_after(daemon.restart) + go_on_after(kill_its_fork_server)
        said += process.communicate(timeout=processes.PATIENCE_SECONDS)[1]
    assert preload.routes(said) == [f"by the daemon ({tier})" for tier in ("miss", "disk", "miss")]
    assert daemon.stats()["user_toolkits"]["uploads"] == 1


def test_one_that_the_sandbox_cannot_run_is_served_by_a_private_daemon(daemon, tmp_path):
    future = toolkits.future_nvrtc(tmp_path / "future")  # it opens the real one by a path
    with Cli(tmp_path, socket=daemon.socket) as cli:
        cli.variables.update(preload.sanitizer_variables(), CUPJ_DEBUG=1)
        said = cli.run("run", "--require", "--", *caller([compiling(SIMPLE)], future)).stderr
        shown = cli.run("doctor").stdout
    assert "it failed its start-up test" in said and "a private daemon is used" in said
    assert preload.routes(said) == ["by the daemon (miss)"]
    assert f"{future} of uid {os.getuid()} is left to a private daemon: " in shown
    assert re.search(rf"^ok +private .* from {future}$", shown, re.MULTILINE)


@pytest.mark.parametrize("user_toolkits, status", [("on", 0), ("off", 3)])
def test_a_node_with_no_toolkit_is_sound_if_users_may_bring_theirs(
    start_daemon, tmp_path, user_toolkits, status
):
    hidden = users.with_mount("-t", "tmpfs", "tmpfs", "/usr/local")
    shutil.copytree(BUILD / "bin", tmp_path / "bin")
    shutil.copytree(BUILD / "lib", tmp_path / "lib", ignore=shutil.ignore_patterns("toolkit.path"))
    daemon = start_daemon(
        f"--user-toolkits={user_toolkits}",
        toolkits=[],
        program=(*hidden, tmp_path / "bin/cupjd"),
        environment=dict.fromkeys(["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"]),
    )
    if daemon.call("ping")["toolkits"]:
        pytest.skip("this machine has a toolkit outside /usr/local")
    with Cli(tmp_path, socket=daemon.socket) as cli:
        assert "no CUDA Toolkit" in cli.run("doctor", status=status).stdout
