"""A real Kubernetes of one node, and the images that it runs. Nothing is pulled.

The cluster has namespaces and cgroups of its own, and its network leads nowhere.
"""

import json
import os
import re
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

# It keeps its images in .deps/, and its mounts to itself.
BUILDAH = ["unshare", "--mount", "buildah", "--storage-driver=overlay"]
BUILDAH += [f"--root={DEPS}/images", f"--runroot={DEPS}/images/run"]
BUILD_WORDS = ["build", "--layers", "--pull-never", "--isolation=chroot", "--format=docker"]
BUILD_SECONDS = 3600

# What the manual has its reader set, and the images that it then builds.
VARIABLES = {"REGISTRY": "test", "TAG": "1"}
IMAGE, TRIAL_IMAGE = "test/cupj:1", "test/trial:1"

DAEMON = "app.kubernetes.io/component=daemon"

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


def manual(start, page="kubernetes"):
    """The page's block of code that starts so."""
    blocks = re.findall(r"```\w*\n(.*?)```", (REPOSITORY / f"docs/{page}.md").read_text(), re.S)
    [block] = [block for block in blocks if block.startswith(start)]
    return block


def buildah(*words):
    return processes.output_of(*BUILDAH, *words, timeout=BUILD_SECONDS)


def build_stand_ins():
    if BASE not in buildah("images", "--format={{.Name}}:{{.Tag}}"):
        with tempfile.TemporaryDirectory() as context:
            command = "debootstrap", "--variant=minbase", "bookworm", f"{context}/root"
            processes.output_of("unshare", "--mount", *command, timeout=BUILD_SECONDS)
            Path(context, "Containerfile").write_text(
                "FROM scratch\nCOPY root /\nENV PATH=/usr/local/bin:/usr/sbin:/usr/bin\n"
            )
            buildah(*BUILD_WORDS, "-t", BASE, context)
    recipe = FILES / "stand-ins.Containerfile"
    for stage, name in STAND_INS.items():
        buildah(*BUILD_WORDS, "-f", recipe, "--target", stage, "-t", name, DEPS)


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
        self.environment |= VARIABLES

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
        [first] = processes.children(self.process.pid)
        enter = "nsenter", "--target", first, "--mount", "--pid", "--net", f"--wd={REPOSITORY}"
        return processes.output_of(*enter, *command, env=self.environment, **options)

    def load(self, image):
        """Stands for a push and the node's pull."""
        archive = self.folder / "image.tar"
        buildah("push", image, f"docker-archive:{archive}:{image}")
        self.run("ctr", "--namespace=k8s.io", "images", "import", archive)
        archive.unlink()


def trial_pod(*command, image=TRIAL_IMAGE, **fields):
    """A PodSpec that the Pod Security level `restricted` allows. By default it runs the trial."""
    container = {
        "name": "main",
        "image": image,
        "command": command or ["python3", "/nvrtc_program.py"],
        "securityContext": {
            "runAsUser": 1000,
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return {"containers": [container], **fields}


def tiers(log):
    """Where each summary in the log says that its one NVRTC result came from."""
    return re.findall(r"summary: 1 served \(1 (\w+)\)", log)


class Namespace:
    """Exists for a `with` block. Its commands are those of a user who works in it."""

    def __init__(self, cluster):
        self.cluster, self.name = cluster, f"test-{os.urandom(4).hex()}"

    def __enter__(self):
        self.run("kubectl", "create", "namespace", self.name)
        return self

    def __exit__(self, *_):
        print(self.run("kubectl", "get", "pods,events"))  # pytest shows it if the test failed
        self.run("kubectl", "delete", "namespace", self.name)

    def run(self, *command, **options):
        self.cluster.run("kubectl", "config", "set-context", "--current", "--namespace", self.name)
        return self.cluster.run(*command, **options)

    def shell(self, script):
        return self.run("bash", "-ec", script)

    def get(self, *words):
        return json.loads(self.run("kubectl", "get", "-o", "json", *words))

    def install(self, *flags, **values):
        """Installs the chart as `cupj`, and waits until its daemons and store are ready."""
        values = json.dumps({"image": IMAGE, "tenants": ["team-a", "team-b"], **values})
        self.run("helm", "install", "cupj", CHART, "--wait", *flags, "-f", "-", input=values)

    def start(self, name, tenant="team-a", pod=None):
        """Adds a Job to the release."""
        values = json.dumps({"jobs": {name: {"tenant": tenant, "pod": pod or trial_pod()}}})
        self.run("helm", "upgrade", "cupj", CHART, "--reuse-values", "-f", "-", input=values)

    def pod(self, label, *phases):
        """Waits until the pod with that label is in one of these phases."""

        def reached():
            pods = self.get("pods", "-l", label)["items"]
            return [pod for pod in pods if pod["status"]["phase"] in phases] or time.sleep(0.5)

        return processes.wait_until(reached, f"the pod with {label} is among {phases}")[0]

    def log(self, job):
        """Waits for a Job's end, and gives what its container printed."""
        pod = self.pod(f"job-name={job}", "Succeeded", "Failed")
        print(self.run("kubectl", "logs", f"job/{job}", "--all-containers"))
        assert pod["status"]["phase"] == "Succeeded"
        return self.run("kubectl", "logs", f"job/{job}", "-c", "main")

    def finish(self, name, tenant="team-a", pod=None):
        self.start(name, tenant, pod)
        return self.log(name)
