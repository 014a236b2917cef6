"""Which pods start warm."""

import json
import shutil

import pytest

from harness import kubernetes
from harness.kubernetes import DAEMON, IMAGE, TRIAL_IMAGE, Namespace, manual, tiers, trial_pod
from harness.paths import REPOSITORY


@pytest.mark.parametrize(("mode", "tier"), [("pod", "remote"), ("node", "memory")])
def test_the_manuals_second_pod_starts_warm_and_another_tenants_does_not(namespace, mode, tier):
    def helm(verb, flag):
        step = manual(f"helm {verb} cupj packaging/helm/cupj {flag}")
        namespace.shell(step.replace("mode=pod", f"mode={mode}"))

    helm("install", "--wait")
    helm("upgrade", "--reuse-values")
    log = namespace.shell(manual("for pod in"))
    print(log)
    assert tiers(log) == ["miss", tier]

    helm("upgrade", "--reset-values")
    assert not namespace.get("jobs")["items"]
    namespace.shell(manual("kubectl create secret generic team-b"))
    assert tiers(namespace.finish("stranger", "team-b")) == ["miss"]
    # The manual's pods were root, and this one is not.
    assert tiers(namespace.finish("colleague", "team-a")) == [tier]


def test_a_nodes_new_daemon_gets_results_from_the_store(namespace):
    namespace.install(mode="node")
    assert tiers(namespace.finish("first")) == ["miss"]
    namespace.run("kubectl", "delete", "pod", "-l", DAEMON)
    namespace.pod(DAEMON, "Running")
    namespace.run("kubectl", "wait", "pod", "-l", DAEMON, "--for=condition=Ready")
    assert tiers(namespace.finish("second")) == ["remote"]


@pytest.mark.parametrize("mode", ["pod", "node"])
def test_pods_share_what_nvcc_compiled(namespace, mode):
    script = """cd "$(mktemp -d)"
        echo 'extern "C" __global__ void twice(float *x) { *x *= 2; }' >k.cu
        /usr/local/cuda/bin/nvcc -cubin -arch=sm_90 k.cu && sha256sum k.cubin"""
    pod = trial_pod("sh", "-ec", script, image="nvcc:test")
    namespace.install(mode=mode)
    first, second = namespace.finish("first", pod=pod), namespace.finish("second", pod=pod)
    assert "nvcc: 0 served" in first
    assert "nvcc: 1 served" in second
    [digest] = [line for line in first.splitlines() if line.endswith("k.cubin")]
    assert digest in second
    assert "nvcc: 0 served" in namespace.finish("stranger", "team-b", pod)


def test_two_pods_on_the_nodes_network_run_at_once_and_share(namespace):
    namespace.install()
    namespace.start("idle", pod=trial_pod("sleep", "infinity", hostNetwork=True))
    namespace.pod("job-name=idle", "Running")
    logs = [namespace.finish(name, pod=trial_pod(hostNetwork=True)) for name in ("one", "two")]
    assert tiers("".join(logs)) == ["miss", "remote"]


def test_tenants_with_restricted_namespaces_are_apart_and_cannot_replace_the_socket(cluster):
    with Namespace(cluster) as own, Namespace(cluster) as first, Namespace(cluster) as second:
        own.shell(
            manual("kubectl create namespace").split("\n", 1)[1].replace("cupj-system", own.name)
        )
        for team in first, second:
            team.shell(manual("kubectl label namespace").replace("team-a", team.name))
            logs = [team.finish(job, team.name) for job in ("one", "two")]
            assert tiers("".join(logs)) == ["miss", "memory"]

        pod = trial_pod("rm", "/socket/cupj.sock", restartPolicy="Never")
        pod["securityContext"] = {"runAsUser": 1000, "runAsGroup": 65532, "fsGroup": 1000}
        pod["containers"][0]["volumeMounts"] = [{"name": "socket", "mountPath": "/socket"}]

        def start_writer(**claim):
            claim["claimName"] = "cupj.socket"
            pod["volumes"] = [{"name": "socket", "persistentVolumeClaim": claim}]
            overrides = json.dumps({"kind": "Pod", "spec": pod})
            first.run("kubectl", "run", "writer", "--image=any", "--overrides", overrides)

        with pytest.raises(AssertionError, match=r"cupj\.socket must be readOnly"):
            start_writer()
        start_writer(readOnly=True)
        first.pod("run=writer", "Failed", "Succeeded")
        assert "Read-only file system" in first.run("kubectl", "logs", "writer")
        assert tiers(second.finish("three", second.name)) == ["memory"]

        # An ephemeral volume leads to the claim POD-VOLUME, and the end of this one is no VOLUME.
        pod["volumes"] = [{"name": "cupj.socket", "emptyDir": {}}]
        overrides = json.dumps({"kind": "Pod", "spec": pod})
        with pytest.raises(AssertionError, match="must not contain dots"):
            first.run("kubectl", "run", "other", "--image=any", "--overrides", overrides)


def test_the_first_pod_of_an_image_with_the_manuals_seed_starts_warm(namespace, tmp_path):
    recipe = manual("FROM ", page="export").replace("YOUR-IMAGE", TRIAL_IMAGE)
    (tmp_path / "Containerfile").write_text(recipe.replace("CUPJ-IMAGE", IMAGE))
    shutil.copy(REPOSITORY / "client/examples/nvrtc_program.py", tmp_path / "warm_up.py")
    kubernetes.buildah(*kubernetes.BUILD_WORDS, "-t", "test/seeded:1", tmp_path)
    namespace.cluster.load("test/seeded:1")
    namespace.install()
    assert tiers(namespace.finish("first", pod=trial_pod(image="test/seeded:1"))) == ["seed"]
