"""Installing, and using the result from outside the checkout. See also tests/packages."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from harness import installed, processes, toolkits
from harness.cli import Cli
from harness.paths import BUILD, REPOSITORY, SANITIZED, TOOLKIT
from harness.processes import output_of

pytestmark = pytest.mark.skipif(SANITIZED, reason="nobody installs a sanitized build")

MAN_PAGES = {
    "cupj-client.1": "cupj-client.md",
    "libcupj.3": "library.md",
    "cupj-frameworks.7": "frameworks.md",
    "cupj-driver.7": "driver.md",
    "cupj-export.7": "export.md",
    "cupj-protocol.7": "protocol.md",
    "cupj-run.7": "run.md",
    "cupjd.8": "cupjd.md",
}
PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(user C)
find_package(cupj 0.1 REQUIRED)
add_executable(user user.c)
target_link_libraries(user cupj::cupj)
"""
EXPORTS = """
add_arch add_file add_header add_input add_name add_option add_source build build_many call
client_free client_new client_set_patience client_socket compile get image_arch image_count
image_data image_size image_type jit_help jit_name kernel_count kernel_figure kernel_name
private_socket record_create record_damaged record_free record_next record_open record_problem
request_copy request_free request_new result_cache result_failure result_free result_hint
result_json result_log result_lowered_name result_message result_nvrtc_status result_raw_log
result_status result_wall_ms retarget set set_jit status_name version
"""


def from_deb(folder):
    output_of("cpack", "-G", "DEB", "-B", folder, cwd=BUILD)
    [package] = folder.glob("cupj_*.deb")
    assert "libuv1" in output_of("dpkg-deb", "--field", package, "Depends")
    output_of("dpkg-deb", "--extract", package, folder / "root")
    return folder / "root/usr"


def from_tarball(folder):
    output_of("cpack", "-G", "TGZ", "-B", folder, cwd=BUILD)
    [package] = folder.glob("cupj-*.tar.gz")
    shutil.unpack_archive(package, folder / "root")
    [prefix] = (folder / "root").iterdir()
    return prefix


def from_clone(folder):
    clone, build = folder / "clone", folder / "clone/build"
    output_of("git", "clone", f"file://{REPOSITORY}", clone)
    quickly = "-GNinja", "-DCMAKE_BUILD_TYPE=None", "-DBUILD_TESTING=OFF"
    output_of("cmake", "-S", clone, "-B", build, *quickly)
    output_of("cmake", "--build", build, "--target", "programs", timeout=280)
    output_of("cmake", "--install", build, "--prefix", folder / "first")
    shutil.rmtree(clone)
    return (folder / "first").rename(folder / "moved")


def test_the_build_tree_takes_no_library_from_the_current_folder(tmp_path):
    (tmp_path / "libc.so.6").write_text("not a library")
    programs = *BUILD.glob("bin/*"), BUILD / "lib/cupj/cupj-worker", *BUILD.glob("lib/**/*.so")
    for program in programs:
        assert "libc.so.6 => /" in output_of("ldd", program, cwd=tmp_path)


@pytest.mark.parametrize("install", [from_deb, from_tarball, from_clone])
def test_an_installed_tree_builds_a_kernel_and_can_be_linked(install, daemon, tmp_path):
    prefix = install(tmp_path)
    with Cli(tmp_path, program=prefix / "bin/cupj-client") as cli:
        assert cli.build(cli.write("k.cu", "__global__ void k() {}")).kernels.keys() == {"_Z1kv"}
        cli.write("user/user.c", installed.PROGRAM)
        cli.write("user/CMakeLists.txt", PROJECT)

    user = tmp_path / "user"
    output_of("cmake", "-S", user, "-B", user, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", user)
    environment = processes.clean_environment(CUPJ_SOCKET=daemon.socket, LD_LIBRARY_PATH=None)
    for program in user / "user", installed.link_program(prefix, user):
        assert output_of(program, env=environment) == installed.PROGRAM_PRINTS

    assert {page.name for page in prefix.glob("share/man/*/*")} == MAN_PAGES.keys()


@pytest.mark.parametrize("install", [from_deb, from_tarball])
def test_a_package_holds_no_path_of_its_builder(install, tmp_path):
    prefix = install(tmp_path)
    assert not (prefix / "lib/cupj/toolkit.path").exists()
    assert installed.files_that_name(prefix, REPOSITORY, BUILD) == []


def test_an_install_from_source_falls_back_on_the_configured_toolkit(start_daemon, tmp_path):
    output_of("cmake", "--install", BUILD, "--prefix", tmp_path)
    configured = tmp_path / "lib/cupj/toolkit.path"
    assert configured.read_text() == str(TOOLKIT)

    hiding = 'for each in /usr/local /opt; do mount -t tmpfs none $each; done; exec "$@"'
    wrapper = "unshare", "--map-root-user", "--mount", "sh", "-ec", hiding, "-"
    if processes.run(*wrapper, "test", "-d", toolkits.cuda12()).returncode:
        pytest.skip("cannot hide the machine's own toolkits")
    configured.write_text(str(toolkits.cuda12()))
    unset = dict.fromkeys(["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"])
    daemon = start_daemon(
        toolkits=[], environment=unset, program=[*wrapper, tmp_path / "bin/cupjd"]
    )
    assert "NVRTC 12.9" in daemon.build("__global__ void k() {}")["compiler"]


def test_the_tarballs_user_unit_is_enabled_by_the_documented_steps(tmp_path):
    prefix = from_tarball(tmp_path).rename(tmp_path / "my cupj")
    # With this, systemctl changes files and turns to no manager.
    installed.follow("A service for one user", prefix, tmp_path, SYSTEMD_OFFLINE=1)
    units = tmp_path / ".config/systemd/user"
    assert (units / "sockets.target.wants/cupjd.socket").exists()
    environment = processes.clean_environment(XDG_RUNTIME_DIR=tmp_path)
    check = "systemd-analyze", "--user", "--man=no", "verify", *units.glob("cupjd.*")
    done = processes.run(*check, env=environment)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    command = re.search("^ExecStart=(.*)", (units / "cupjd.service").read_text(), re.MULTILINE)[1]
    assert shlex.split(command)[0] == str(prefix / "bin/cupjd")


@pytest.mark.parametrize("name, source", MAN_PAGES.items())
def test_a_man_page_is_whole_and_readable_at_80_columns(name, source):
    environment = processes.clean_environment(MANWIDTH=80, LC_ALL="C.UTF-8")
    done = processes.run("man", "--warnings", "-l", BUILD / "docs" / name, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert [line for line in done.stdout.splitlines() if len(line) > 80] == []
    assert re.findall(r"\\\||\w\.md\b|\]\(|\|---|`|LINE-BREAK", done.stdout) == []

    _title, _, page = (REPOSITORY / "docs" / source).read_text().partition("\n")
    words = re.findall(r"\w+", re.sub(r"\]\(\S+\)|```\w+", " ", page))
    assert {word for word in words if word not in done.stdout} == set()


def test_the_demos_program_is_served_and_finds_an_nvrtc_by_itself(tmp_path):
    example = REPOSITORY / "client/examples/nvrtc_program.py"
    with Cli(tmp_path) as cli:
        runs = [cli.run("run", "--summary", "--", sys.executable, example) for _ in range(2)]
    assert "1 served (1 miss)" in runs[0].stderr and "1 served (1 memory)" in runs[1].stderr
    assert len({re.search(r"cubin of (\d+) bytes", run.stdout)[1] for run in runs}) == 1


@pytest.mark.parametrize("library, flag", [("libcupj.so.1", "--dynamic"), ("libcupj.a", "-g")])
def test_the_library_exports_its_api_and_nothing_else(library, flag):
    symbols = output_of("nm", flag, "--defined-only", BUILD / "lib" / library)
    version = "@@CUPJ_1" if flag == "--dynamic" else ""
    expected = {f"cupj_{name}{version}" for name in EXPORTS.split()}
    added = {"provide_nvrtc": 1, "result_is_reply": 1, "result_no_pch": 2, "result_dependencies": 3}
    added |= {"provide_nvrtc_files": 4, "result_cpu_ms": 4}
    actions = """abandon add_condition add_key add_output cache free lookup message new output
        output_name reject renew set_lease set_test store"""
    added |= {f"action_{name}": 5 for name in actions.split()}
    added |= {"client_set_backoff": 5, "result_output": 5}
    for name, minor in added.items():
        expected.add(f"cupj_{name}{version and f'{version}.{minor}'}")
    assert set(re.findall(r"^\w+ [^A] (\S+)", symbols, re.MULTILINE)) == expected


@pytest.mark.parametrize(
    "line, offered",
    [
        ("cupj-client bu", "build"),
        ("cupj-client build --ver", "--verify"),
        ("cupj-client build --jit max_r", "max_registers"),
        ("cupjd --cache-s", "--cache-size"),
    ],
)
def test_bash_completes_commands_flags_and_jit_options(line, offered):
    script = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _cupj "./$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    command = ["bash", "-c", script, "-", REPOSITORY / "client/cli/completion.bash", *line.split()]
    assert offered in subprocess.check_output(command, cwd=BUILD / "bin", text=True).split()
