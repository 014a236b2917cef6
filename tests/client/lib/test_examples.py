"""The examples do what their comments say."""

import re
import shutil
import sys

import pytest

from harness import processes, toolkits
from harness.paths import BUILD, REPOSITORY

EXAMPLES = REPOSITORY / "client/examples"


def run_example(socket, *command):
    return processes.output_of(*command, env=processes.clean_environment(CUPJ_SOCKET=socket))


def kernels_in(daemon, path):
    [image] = daemon.call("inspect", data=path.read_bytes())["images"]
    return {kernel["name"] for kernel in image["kernels"]}


@pytest.mark.same_on_every_release
def test_the_c_example_gives_the_same_cubin_with_and_without_a_daemon(start_daemon, tmp_path):
    program = BUILD / "examples/example-fallback"
    its_nvrtc = re.search(r"libnvrtc\S* => (\S+)", processes.output_of("ldd", program))[1]
    daemon = start_daemon(toolkits=[its_nvrtc])
    served = run_example(daemon.socket, program, tmp_path / "served")
    alone = run_example(daemon.folder / "nobody", program, tmp_path / "alone")
    assert "in this process" in alone and "in this process" not in served
    assert (tmp_path / "served").read_bytes() == (tmp_path / "alone").read_bytes()


def test_the_python_example_builds_a_template(daemon, tmp_path):
    said = run_example(daemon.socket, sys.executable, EXAMPLES / "socket_client.py", tmp_path / "k")
    [kernel] = kernels_in(daemon, tmp_path / "k")
    assert kernel in said


@toolkits.needs_device_runtime
@pytest.mark.skipif(not shutil.which("java"), reason="needs Java 16 or later")
def test_the_java_example_links_ptx_and_the_device_runtime(daemon, tmp_path):
    run_example(daemon.socket, "java", EXAMPLES / "SocketClient.java", tmp_path)
    assert kernels_in(daemon, tmp_path / "linked.cubin") == {"answer"}
    assert "parent" in kernels_in(daemon, tmp_path / "nested.cubin")
    assert b"cudaCDP2LaunchDevice" in (tmp_path / "nested.cubin").read_bytes()
