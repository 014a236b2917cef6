"""A Debian that runs systemd, in a container with no network.

All that it writes goes to memory, and all its mounts are in a namespace that ends with it.
"""

import os
import platform
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness import processes
from harness.paths import DEPS

ROOT = DEPS / "service-root"
BASE_PACKAGES = {"systemd-sysv", "dbus", "libpam-systemd", "python3", "openssl", "redis-tools"}

# $1 is the cgroup, $2 the unified hierarchy, $3 the root and $4 an empty folder. systemd-nspawn
# gets a /run of its own, and sees no other cgroups than the unified ones, whatever the host has.
BOOT = """
echo $$ >"$1/cgroup.procs"
mount --bind "$2" /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs "$4"
cd "$4"
mkdir base changes work root
mount --bind -o ro "$3" base
mount -t overlay -o lowerdir=base,upperdir=changes,workdir=work overlay root
shift 4
exec systemd-nspawn --quiet --boot --register=no --keep-unit --private-network --link-journal=no \\
    --console=read-only --directory=root --machine=cupj-test "$@"
"""


def dependencies(deb):
    depends = processes.output_of("dpkg-deb", "--field", deb, "Depends")
    return set(re.findall(r"(?:^|,) *([a-z][\w.+-]+)", depends))


def make_root(*debs):
    """Installs the host's release of Debian with what the packages need, unless that is there."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    packages = BASE_PACKAGES.union(*map(dependencies, debs))
    note = ROOT / "made-with"
    if note.exists() and {release, *packages} <= set(note.read_text().split()):
        return
    shutil.rmtree(ROOT, ignore_errors=True)
    command = ["debootstrap", "--variant=minbase", f"--include={','.join(packages)}", release, ROOT]
    processes.output_of("unshare", "--mount", *command, timeout=3600)
    note.write_text(" ".join([release, *packages]))


def _unified_cgroups():
    """Where they are mounted, and this process's own."""
    mount = Path(processes.output_of("findmnt", "-fn", "-t", "cgroup2", "-o", "TARGET").strip())
    [own] = re.findall(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    return mount, mount / own


class Container:
    """Runs for a `with` block. `shared` maps paths inside to the host's, which are read-only."""

    def __init__(self, shared):
        self.binds = [f"--bind-ro={host.resolve()}:{inside}" for inside, host in shared.items()]
        self.process = self.init = None

    def __enter__(self):
        hierarchy, own = _unified_cgroups()
        self.cgroup = Path(tempfile.mkdtemp(prefix="cupj-test-", dir=own))
        self.cgroup.chmod(0o755)
        self.folder = Path(tempfile.mkdtemp(prefix="cupj-test-"))
        try:
            self._boot(hierarchy)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _boot(self, hierarchy):
        (self.folder / "mounts").mkdir()
        arguments = self.cgroup, hierarchy, ROOT, self.folder / "mounts", *self.binds
        with open(self.folder / "console", "wb") as console:
            self.process = subprocess.Popen(
                ["unshare", "--mount", "sh", "-ec", BOOT, "sh", *arguments],
                env={"PATH": os.environ["PATH"], "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        processes.wait_until(self._is_up, "systemd has booted")

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "console").read_text(errors="replace")
        for child in processes.children(self.process.pid):
            if Path(f"/proc/{child}/root/run/systemd/private").exists():
                self.init = child
        state = self.init and self.run("systemctl is-system-running --wait", status=None).stdout
        return state in ("running\n", "degraded\n")

    def __exit__(self, *_):
        try:
            if self.init and self.process.poll() is None:
                os.kill(self.init, signal.SIGRTMIN + 4)  # powers off
                self.process.wait(processes.PATIENCE_SECONDS)
        finally:
            self._kill()
            for group, _, _ in os.walk(self.cgroup, topdown=False):
                os.rmdir(group)
            shutil.rmtree(self.folder)

    def _kill(self):
        """The kernel ends all of a PID namespace with its first process."""
        if self.process and self.process.poll() is None:
            for pid in *processes.children(self.process.pid), self.process.pid:
                os.kill(pid, signal.SIGKILL)
            self.process.wait()
        events = self.cgroup / "cgroup.events"
        processes.wait_until(lambda: "populated 0" in events.read_text(), "its cgroup is empty")

    def path(self, inside):
        """A file of the container's, as this process reaches it."""
        return Path(f"/proc/{self.init}/root{inside}")

    def pids(self, unit):
        """The processes of a system unit, as the host numbers them."""
        [members] = self.cgroup.glob(f"**/system.slice/{unit}/cgroup.procs")
        return [int(pid) for pid in members.read_text().split()]

    def run(self, script, user="root", status=0, stdin=""):
        """Runs a shell script in the user's home. It must exit with `status`; None allows any."""
        done = processes.run(
            *("nsenter", "--target", self.init, "--mount", "--uts", "--ipc", "--net", "--pid"),
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"),
            *("sh", "-ec", f"cd\n{script}"),
            input=stdin,
        )
        assert status in (None, done.returncode), f"{script}\n{done.stdout}{done.stderr}"
        return done

    def output(self, script, user="root"):
        return self.run(script, user).stdout.strip()
