"""A container as its administrator and its user alice work with it."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from harness import processes
from harness.container import Container
from harness.sources import new_kernel
from harness.wire import Connection, Reply

SOCKET = "/run/cupj/cupj.sock"

# It expands to nothing, in 2 ** 60 steps.
ENDLESS = "#define M0\n" + "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(60)) + "M60\n"


class Node(Container):
    def install(self, deb="cupj.deb"):
        """Over an installed package, this is an upgrade."""
        self.run(f"apt-get install --yes --reinstall /mnt/{deb}")

    def reset(self):
        self.run("loginctl disable-linger alice; systemctl stop user@$(id -u alice).service")
        self.run("systemctl kill --signal=KILL cupjd.service", status=None)
        for socket in self.private_sockets():
            self.run(f"cupj-client --socket {socket} stop", status=None)
        self.run("""
            dpkg --purge cupj
            rm -rf /etc/cupj /etc/systemd/system/cupjd.* /tmp/cupj-*
            find ~alice -mindepth 1 -delete
            systemctl daemon-reload
            systemctl reset-failed""")

    def set_flags(self, flags):
        self.path("/etc/default/cupjd").write_text(f"CUPJD_FLAGS={flags}\n")

    def show(self, unit, name):
        return self.output(f"systemctl show --value --property={name} cupjd.{unit}")

    def states(self, unit):
        return self.show(unit, "UnitFileState"), self.show(unit, "ActiveState")

    def wait_for(self, unit, state):
        processes.wait_until(lambda: self.show(unit, "ActiveState") == state, f"it is {state}")

    def wait_for_new_daemon(self, old_invocation):
        processes.wait_until(
            lambda: self.show("service", "InvocationID") != old_invocation, "it has restarted"
        )

    def begin_journal(self):
        shown = self.output("journalctl --sync; journalctl --quiet --lines=1 --show-cursor")
        self.cursor = shown.rpartition("cursor: ")[2]

    def journal(self, flags="", unit="cupjd"):
        """What has been logged since the test began."""
        flags += f" --unit={unit}" * bool(unit)
        return self.output(f"journalctl --sync; journalctl --cursor='{self.cursor}' {flags}")

    def wait_for_journal(self, text, flags=""):
        processes.wait_until(lambda: text in self.journal(flags), f"the journal has {text}")

    def build(self, source, before=""):
        """The reply to alice's `cupj-client build`."""
        command = f"{before} cupj-client build - --arch sm_90 --json"
        return Reply(json.loads(self.run(command, "alice", status=None, stdin=source).stdout))

    @contextmanager
    def long_compile(self, start=None):
        """The future of start(source), or of build(). It compiles until it is sent again."""
        header = self.path("/home/alice/slow.h")
        self.run("cat >slow.h; touch -a -d @0 slow.h", "alice", stdin=ENDLESS)
        with ThreadPoolExecutor() as pool:
            future = pool.submit(
                start or self.build, new_kernel() + '#include "/home/alice/slow.h"\n'
            )
            processes.wait_until(lambda: header.stat().st_atime or future.done(), "it is read")
            self.run(": >quick.h; mv quick.h slow.h", "alice")
            assert not future.done(), future.result()
            yield future

    def private_sockets(self):
        return self.output("find /tmp /run/user -type s -name 'cupj*'").split()

    # With these it stands for a Daemon, in harness/jobs.py.

    folder = Path("/")

    def connect(self):
        return Connection(self.path(SOCKET))

    def stats(self):
        return Reply(json.loads(self.output(f"cupj-client --socket {SOCKET} stats --json")))

    def worker_pids(self):
        members = self.pids("cupjd.service")
        return max(map(processes.descendants, members), key=len)  # the daemon's
