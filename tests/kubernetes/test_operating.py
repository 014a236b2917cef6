"""What an operator relies on: no privileges, probes, metrics, upgrades, and their own parts."""

import json
import os
import shutil
import signal

import pytest

from harness import processes
from harness.kubernetes import (
    CHART,
    DAEMON,
    IMAGE,
    STAND_INS,
    TRIAL_IMAGE,
    manual,
    tiers,
    trial_pod,
)
from harness.store import Authority

IDLE = "job-name=idle"
STORE = "app.kubernetes.io/component=store"


def start_idle_pod(namespace):
    """Gives its name, once it has compiled the trial's kernel."""
    namespace.start("idle", pod=trial_pod("sh", "-c", "python3 /nvrtc_program.py; exec sleep 1d"))
    name = namespace.pod(IDLE, "Running")["metadata"]["name"]
    processes.wait_until(
        lambda: tiers(namespace.run("kubectl", "logs", name, "-c", "main")), "it has compiled"
    )
    return name


def test_the_pod_mode_runs_under_the_strictest_pod_security(namespace):
    level = "pod-security.kubernetes.io/enforce=restricted"
    namespace.run("kubectl", "label", "namespace", namespace.name, level)
    namespace.install()
    assert tiers(namespace.finish("first") + namespace.finish("second")) == ["miss", "remote"]


@pytest.mark.parametrize("mode", ["pod", "node"])
def test_the_daemon_has_limits_metrics_and_no_privileges_and_alone_has_the_key(namespace, mode):
    namespace.install(mode=mode)
    idle = start_idle_pod(namespace)
    host = namespace.pod(DAEMON if mode == "node" else IDLE, "Running")

    def inside(pod, container, *command):
        return namespace.run("kubectl", "exec", pod, "-c", container, "--", *command)

    status = inside(host["metadata"]["name"], "cupjd", "cat", "/proc/1/status").split()
    names = "Name:", "Uid:", "CapBnd:", "NoNewPrivs:", "Seccomp:"
    assert [status[status.index(n) + 1] for n in names] == ["cupjd", "65532", "0" * 16, "1", "2"]
    stats = inside(host["metadata"]["name"], "cupjd", "cupj-client", "stats", "--json")
    assert json.loads(stats)["user_toolkits"]["limit"] == (16 << 30) // 8
    path = f"/api/v1/namespaces/{namespace.name}/pods/{host['metadata']['name']}:9747/proxy/metrics"
    assert "cupj_compiles_total 1\n" in namespace.run("kubectl", "get", "--raw", path)

    assert "FAULT" not in inside(idle, "main", "/opt/cupj/bin/cupj-client", "doctor")
    mounts = inside(idle, "main", "findmnt", "-rnoTARGET,VFS-OPTIONS").splitlines()
    ours = {mount.split(",")[0] for mount in mounts if "cupj" in mount}
    assert ours == {"/opt/cupj ro", "/run/cupj ro", "/run/cupj-tenant ro"}


def test_a_hung_daemon_is_replaced_and_its_results_are_still_on_disk(namespace):
    namespace.install(mode="node", store={"enabled": False})
    assert tiers(namespace.finish("first")) == ["miss"]
    on_the_node = processes.descendants(namespace.cluster.process.pid)
    [daemon] = [pid for pid in on_the_node if processes.command_of(pid)[:1] == ["cupjd"]]
    os.kill(daemon, signal.SIGSTOP)
    restarted = "--for=jsonpath={.status.containerStatuses[0].restartCount}=1", "--timeout=5m"
    namespace.run("kubectl", "wait", "pod", "-l", DAEMON, *restarted, timeout=300)
    namespace.run("kubectl", "wait", "pod", "-l", DAEMON, "--for=condition=Ready")
    assert tiers(namespace.finish("second")) == ["disk"]


@pytest.mark.parametrize(("mode", "missing"), [("pod", "deployment"), ("node", "daemonset")])
def test_a_pod_works_without_the_store_or_the_nodes_daemon(namespace, mode, missing):
    namespace.install(mode=mode)
    namespace.run("kubectl", "delete", missing, "--all", "--cascade=foreground")
    jobs = {"alone": {"tenant": "team-a", "pod": trial_pod()}}
    values = {"mode": mode, "image": IMAGE, "jobs": jobs}
    only_the_job = "--show-only", "templates/jobs.yaml", "-f", "-"
    job = namespace.run("helm", "template", "cupj", CHART, *only_the_job, input=json.dumps(values))
    namespace.run("kubectl", "apply", "-f", "-", input=job)
    log = namespace.log("alone")
    assert tiers(log) == ["miss"] if mode == "pod" else "once that answers" in log


def test_pods_share_through_a_store_with_tls_that_wants_a_certificate(namespace, tmp_path):
    authority = Authority(tmp_path, "DNS:store")
    (tmp_path / "key").write_text("a key of some length, for the fleet\n")
    (tmp_path / "password").write_text("a-password\n")
    namespace.shell(f"cd {tmp_path}\n" + manual("kubectl create secret generic fleet"))
    create = "kubectl", "create", "secret"
    namespace.run(*create, "generic", "store-ca", "--from-file", authority.ca)
    for name, (certificate, key) in ("store", authority.server), ("store-client", authority.client):
        namespace.run(*create, "tls", name, "--cert", certificate, "--key", key)

    words = "valkey-server --protected-mode no --port 0 --tls-port 6379"
    words += " --tls-cert-file /store/tls.crt --tls-key-file /store/tls.key"
    words += " --tls-ca-cert-file /store-ca/ca.crt --user cupj on >a-password ~* +@all"
    pod = trial_pod(*words.split(), image=STAND_INS["valkey"])
    pod["volumes"] = [{"name": n, "secret": {"secretName": n}} for n in ("store", "store-ca")]
    pod["containers"][0] |= {
        "volumeMounts": [{"name": n, "mountPath": f"/{n}"} for n in ("store", "store-ca")],
        "readinessProbe": {"tcpSocket": {"port": 6379}, "periodSeconds": 1},
    }
    start = "kubectl", "run", "store", "--image=any", "--port=6379", "--expose"
    namespace.run(*start, "--overrides", json.dumps({"kind": "Pod", "spec": pod}))
    namespace.run("kubectl", "wait", "pod/store", "--for=condition=Ready")

    (tmp_path / "values.yaml").write_text(manual("store:"))
    namespace.install("-f", tmp_path / "values.yaml")
    assert tiers(namespace.finish("first") + namespace.finish("second")) == ["miss", "remote"]
    assert not namespace.get("pods", "-l", STORE)["items"]


def test_the_manuals_chart_that_depends_on_this_one_works(namespace, tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/cupj")
    (tmp_path / "templates").mkdir()
    for name in "Chart.yaml", "values.yaml", "templates/job.yaml":
        (tmp_path / name).write_text(manual(f"# {name}"))
    images = f"--set=cupj.image={IMAGE},image={TRIAL_IMAGE}"
    namespace.run("helm", "install", "mine", tmp_path, images)
    assert tiers(namespace.log("train")) == ["miss"]
