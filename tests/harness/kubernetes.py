"""A real Kubernetes of one node, and the images that it runs. Nothing is pulled.

The cluster has namespaces and cgroups of its own, and its network leads nowhere.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from harness import processes
from harness.paths import DEPS, REPOSITORY

CHART = REPOSITORY / "packaging/helm/cupj"
FILES = REPOSITORY / "tests/kubernetes"
PATH = f"{DEPS}/conda/kubernetes/bin:{DEPS}/bin:{os.environ['PATH']}"
BUILD_SECONDS = 3600

# The names that the Containerfile, the chart and the manual use, for each of the stand-ins.
BASE = "debian:12-slim"
STAND_INS = {
    "pause": "pause:test",
    "valkey": "valkey/valkey:9",
    "python": "python:3.12-slim",
    "nvcc": "nvcc:test",
}


def helm(*words, **options):
    """For commands that need no cluster."""
    return processes.run("helm", *words, env={"PATH": PATH}, **options)


def buildah(*words):
    """Keeps its images in .deps/, and its mounts to itself."""
    with tempfile.TemporaryDirectory() as state:
        return processes.output_of(
            *("unshare", "--mount", "buildah", "--root", DEPS / "images", "--runroot", state),
            *("--storage-driver=overlay", *words),
            cwd=REPOSITORY,
            timeout=BUILD_SECONDS,
        ).strip()


def build_image(*words):
    """Takes the arguments of `docker build`."""
    buildah("build", "--layers", "--pull-never", "--isolation=chroot", "--format=docker", *words)


def build_stand_ins():
    if BASE not in buildah("images", "--format={{.Name}}:{{.Tag}}"):
        with tempfile.TemporaryDirectory() as context:
            command = "debootstrap", "--variant=minbase", "bookworm", f"{context}/root"
            processes.output_of("unshare", "--mount", *command, timeout=BUILD_SECONDS)
            Path(context, "Containerfile").write_text(
                "FROM scratch\nCOPY root /\nENV PATH=/usr/local/bin:/usr/sbin:/usr/bin\n"
            )
            build_image("-t", BASE, context)
    for stage, name in STAND_INS.items():
        build_image("-f", FILES / "stand-ins.Containerfile", "--target", stage, "-t", name, DEPS)


def _make_cgroups():
    """One in each hierarchy. With v1 it is below this process's own, whose limits so hold."""
    own = dict(re.findall(r"^\d+:(.*?):/(.*)", Path("/proc/self/cgroup").read_text(), re.M))
    mounts = processes.output_of("findmnt", "-rn", "-t", "cgroup,cgroup2", "-oTARGET,FS-OPTIONS")
    for mount, options in map(str.split, mounts.splitlines()):
        below = [path for name, path in own.items() if name.split(",")[0] in options.split(",")]
        group = Path(tempfile.mkdtemp(prefix="cupj-test-", dir=Path(mount, *below)))
        group.chmod(0o755)
        yield group
        for setting in "cpuset.cpus", "cpuset.mems":
            if "cpuset" in options.split(","):
                (group / setting).write_text((group.parent / setting).read_text())


class Cluster:
    """Runs for a `with` block, with its logs in `folder`."""

    def __init__(self, folder):
        self.folder, self.cgroups, self.process = folder, [], None
        self.environment = {"PATH": PATH, "HOME": folder, "KUBECONFIG": folder / "kubeconfig"}

    def __enter__(self):
        try:
            self.cgroups.extend(_make_cgroups())
            self._boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _boot(self):
        def join_cgroups():
            for group in self.cgroups:
                (group / "cgroup.procs").write_text("0")

        namespaces = "--mount-proc", "--pid", "--net", "--uts", "--ipc", "--cgroup"
        console = self.folder / "console.log"
        with open(console, "wb") as log:
            self.process = subprocess.Popen(
                ["unshare", *namespaces, "--kill-child", FILES / "cluster.sh"],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=join_cgroups,
            )
        processes.wait_until(
            lambda: self.process.poll() is not None or (self.folder / "ready").exists(),
            f"the node is ready; its logs are in {self.folder}",
        )
        assert self.process.poll() is None, console.read_text()

    def __exit__(self, *_):
        """The kernel ends all of a PID namespace with its first process."""
        if self.process:
            for first in processes.children(self.process.pid):
                os.kill(first, signal.SIGKILL)
            self.process.wait()
        for top in self.cgroups:
            for group, _, _ in os.walk(top, topdown=False):
                os.rmdir(group)

    def run(self, *command, **options):
        """Runs a program on the node, in the repository, and gives its output."""
        enter = "nsenter", "--target", self.process.pid, "--mount", "--net", f"--wd={REPOSITORY}"
        return processes.output_of(*enter, *command, env=self.environment, **options)

    def load(self, image):
        """Stands for a push and the node's pull."""
        archive = self.folder / "image.tar"
        buildah("push", image, f"oci-archive:{archive}:{image}")
        self.run("ctr", "--namespace=k8s.io", "images", "import", archive)
        archive.unlink()
