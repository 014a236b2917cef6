"""Jobs that stand still, so that a test can act in the middle of one."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import processes
from harness.paths import CUPJ_CLIENT
from harness.sources import new_kernel, source


def _compiler_processes(daemon):
    """The fork server of the daemon's one toolkit, and then its workers."""
    found = []
    for pid in daemon.worker_pids():
        with suppress(OSError):
            if b"\0toolkit\0" in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(pid)
    return found


def fork_server_pid(daemon):
    return _compiler_processes(daemon)[0]


def worker_pids(daemon):
    return _compiler_processes(daemon)[1:]


def seccomp_filters(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("Seccomp_filters:")[2].split()[0])


def spare_pid(daemon):
    """The worker that will get the next job, of a daemon that has run one and is idle."""
    wait_for_workers(daemon, busy=0, idle=1)
    processes.wait_until(lambda: len(worker_pids(daemon)) == 1, "only the spare is left")
    [spare] = worker_pids(daemon)
    processes.wait_until(
        lambda: seccomp_filters(spare) > seccomp_filters(daemon.pid), "it is in its sandbox"
    )
    return spare


def wait_for_queue(daemon, length):
    processes.wait_until(lambda: daemon.stats()["queue"] == length, f"{length} jobs wait")


def wait_for_workers(daemon, **counts):
    processes.wait_until(
        lambda: counts.items() <= daemon.stats()["workers"].items(), f"workers are {counts}"
    )


class HungJob:
    """A compile that holds a slot, because its worker, the only busy one, is stopped."""

    def __init__(self, daemon, connection=None):
        self.connection = connection or daemon.connect()
        self.input = source('#if __has_include("gate.h")\n#endif' + new_kernel(), name="hung.cu")
        self.fields = {"files": True, "cwd": str(daemon.folder)}
        processes.wait_until(
            lambda: len(worker_pids(daemon)) == daemon.stats()["workers"]["idle"], "none is ending"
        )
        self.connection.send_build(self.input, **self.fields)
        ask = self.connection.receive()
        processes.wait_until(lambda: len(worker_pids(daemon)) == 2, "a spare is forked")
        self.worker = worker_pids(daemon)[0]
        os.kill(self.worker, signal.SIGSTOP)
        self.connection.answer(ask)
        wait_for_workers(daemon, busy=1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.abandon()

    def abandon(self):
        self.connection.close()

    def resume(self):
        os.kill(self.worker, signal.SIGCONT)

    def reply(self):
        return self.connection.reply()

    def finish(self):
        self.resume()
        return self.reply().expect("ok")


@contextmanager
def running_client(daemon, folder, *arguments):
    """`cupj-client build` in the background, making PTX for sm_90."""
    command = [CUPJ_CLIENT, "build", "--arch", "sm_90", "--emit", "ptx", *arguments]
    environment = processes.clean_environment(CUPJ_SOCKET=daemon.socket)
    with subprocess.Popen(command, cwd=folder, env=environment) as client:
        try:
            yield client
        finally:
            client.kill()


@contextmanager
def stopped_client(daemon, folder, *arguments):
    """A client that got SIGSTOP before it could serve a header. The daemon must have one slot."""
    with HungJob(daemon) as ahead, running_client(daemon, folder, *arguments) as client:
        wait_for_queue(daemon, 1)
        client.send_signal(signal.SIGSTOP)
        ahead.abandon()
        wait_for_workers(daemon, parked=1)
        yield client


def settled(daemon):
    """The figures of precompiled headers, once none is being made."""

    def when_idle():
        stats = daemon.stats()
        return not stats["jobs"] and not stats["queue"] and stats["pch"]

    return processes.wait_until(when_idle, "the workers are idle")
