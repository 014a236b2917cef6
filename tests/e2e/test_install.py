"""Installing, in each way, and using the result from outside the checkout."""

import re
import shutil
import subprocess

import pytest

from harness import processes
from harness.cli import Cli
from harness.paths import BUILD, REPOSITORY, SANITIZED
from harness.processes import output_of

pytestmark = pytest.mark.skipif(SANITIZED, reason="nobody installs a sanitized build")

PROGRAM = r"""
#include <cupj.h>
#include <stdio.h>
int main(void) {
    cupj_result *result;
    cupj_client *client = cupj_client_new(NULL);
    cupj_status status = cupj_compile(client, "__global__ void k() {}", "90", &result);
    printf("%s", cupj_kernel_name(result, 0, 0));
    return status;
}
"""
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
    assert f"{prefix}/bin/../lib/cupj/bundled/libuv" in output_of("ldd", prefix / "bin/cupjd")
    return prefix


def from_clone(folder):
    clone, build = folder / "clone", folder / "clone/build"
    output_of("git", "clone", f"file://{REPOSITORY}", clone)
    quickly = "-GNinja", "-DCMAKE_BUILD_TYPE=None", "-DBUILD_TESTING=OFF"
    output_of("cmake", "-S", clone, "-B", build, *quickly)
    output_of("cmake", "--build", build, timeout=280)
    output_of("cmake", "--install", build, "--prefix", folder / "first")
    shutil.rmtree(clone)
    return (folder / "first").rename(folder / "moved")


@pytest.mark.parametrize("install", [from_deb, from_tarball, from_clone])
def test_an_installed_tree_builds_a_kernel_and_can_be_linked(install, daemon, tmp_path):
    prefix = install(tmp_path)
    with Cli(tmp_path, program=prefix / "bin/cupj-client") as cli:
        assert cli.build(cli.write("k.cu", "__global__ void k() {}")).kernels.keys() == {"_Z1kv"}
        cli.write("user/user.c", PROGRAM)
        cli.write("user/CMakeLists.txt", PROJECT)

    user = tmp_path / "user"
    environment = processes.clean_environment(
        CUPJ_SOCKET=daemon.socket, PKG_CONFIG_PATH=prefix / "lib/pkgconfig"
    )
    output_of("cmake", "-S", user, "-B", user, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", user)
    flags = output_of("pkg-config", "--cflags", "--libs", "cupj", env=environment).split()
    output_of("cc", user / "user.c", *flags, f"-Wl,-rpath,{prefix}/lib", "-o", user / "by-hand")
    for program in "user", "by-hand":
        assert output_of(user / program, env=environment) == "_Z1kv"

    pages = {page.name for page in prefix.glob("share/man/*/*")}
    assert pages == {"cupj-client.1", "libcupj.3", "cupj-protocol.7", "cupj-drop-in.7", "cupjd.8"}


@pytest.mark.parametrize("library, flag", [("libcupj.so.1", "--dynamic"), ("libcupj.a", "-g")])
def test_the_library_exports_its_api_and_nothing_else(library, flag):
    symbols = output_of("nm", flag, "--defined-only", BUILD / "lib" / library)
    version = "@@CUPJ_1" if flag == "--dynamic" else ""
    expected = {f"cupj_{name}{version}" for name in EXPORTS.split()}
    for name in "provide_nvrtc", "result_is_reply":
        expected.add(f"cupj_{name}{version and '@@CUPJ_1.1'}")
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
