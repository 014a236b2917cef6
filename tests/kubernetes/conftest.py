"""One cluster for all these tests. Each has a namespace of its own, which is deleted after."""

import os
import shlex

import pytest

from harness import kubernetes, processes
from harness.kubernetes import Cluster, Namespace
from harness.paths import BUILD, REPOSITORY


def build_as_the_manual_does():
    """Runs its first step with Buildah for `docker`. Gives the images that it would push."""
    step = kubernetes.manual("docker build").replace(" build\n", f" {shlex.quote(str(BUILD))}\n")
    script = f"""
        docker() {{
            case $1 in
            build) {shlex.join(kubernetes.BUILDAH + kubernetes.BUILD_WORDS)} "${{@:2}}" >&2 ;;
            push) echo "$2" ;;
            esac
        }}
        {step}"""
    options = {"env": os.environ | kubernetes.VARIABLES, "timeout": kubernetes.BUILD_SECONDS}
    return processes.output_of("bash", "-ec", script, cwd=REPOSITORY, **options).split()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    assert os.geteuid() == 0, "a cluster needs root"
    kubernetes.build_stand_ins()
    pushed = build_as_the_manual_does()
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        for image in *kubernetes.STAND_INS.values(), *pushed:
            running.load(image)
        yield running


@pytest.fixture
def namespace(cluster):
    with Namespace(cluster) as made:
        yield made
