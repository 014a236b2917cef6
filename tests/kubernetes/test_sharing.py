"""Which pods start warm."""

import pytest

from harness.kubernetes import DAEMON, manual, tiers, trial_pod


@pytest.mark.parametrize(("mode", "tier"), [("pod", "remote"), ("node", "memory")])
def test_the_manuals_second_pod_starts_warm_and_another_tenants_does_not(namespace, mode, tier):
    namespace.shell(manual("helm install").replace("mode=pod", f"mode={mode}"))
    namespace.shell(manual("helm upgrade"))
    log = namespace.shell(manual("for pod in"))
    print(log)
    assert tiers(log) == ["miss", tier]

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
