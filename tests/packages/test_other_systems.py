"""Old C libraries, other places for certificates, and another processor."""

import shutil
from pathlib import Path

import pytest

from harness import packages, preload, processes, toolkits
from harness.daemon import Daemon
from harness.paths import BUILD, DEPS, REPOSITORY
from harness.processes import output_of
from harness.programs import HIT, MISS
from harness.sources import EMPTY_PTX, SIMPLE
from harness.store import Store, free_port
from harness.wire import Connection

ELF_AARCH64 = 183


def on_glibc_2_28(prefix, folder, *mounts):
    """The CLI in a root that has only glibc 2.28, NVRTC and the tests' own files."""
    toolkit = toolkits.cuda12().resolve()
    wrapper = ["bwrap", "--proc", "/proc", "--dev", "/dev", "--bind", "/tmp", "/tmp"]
    wrapper += ["--ro-bind", packages.OLD_SYSROOT / "lib64", "/lib64", "--bind", folder, folder]
    wrapper += ["--ro-bind", toolkit, toolkit, "--ro-bind", prefix, prefix, *mounts]
    for library in "libstdc++.so.6", "libgcc_s.so.1":  # NVRTC's builtins need them
        wrapper += ["--ro-bind", packages.OLD_TOOLCHAIN / "lib" / library, f"/usr/lib64/{library}"]
    return packages.cli_of(prefix, folder, wrapper=wrapper)


def assert_serves_a_program(cli):
    user, source = cli.folder / "user", REPOSITORY / "tests/programs/nvrtc_user.c"
    output_of(packages.OLD_COMPILER, "-D_GNU_SOURCE", source, "-ldl", "-o", user)
    nvrtc = toolkits.nvrtc_of(toolkits.cuda12()).resolve()
    done = cli.run("run", "--require", "--", user, "open", nvrtc)
    assert ".entry kernel" in done.stdout
    assert preload.routes(done.stderr) == ["by the daemon (miss)"]


def test_the_programs_the_worker_and_the_preload_run_on_glibc_2_28(portable, tmp_path):
    with on_glibc_2_28(portable, tmp_path) as cli:
        cli.write("name.h", "#define NAME from_a_header\n")
        cli.write("k.cu", '#include "name.h"\nextern "C" __global__ void NAME() {}')
        assert cli.build("k.cu").expect("ok").kernels.keys() == {"from_a_header"}
        assert_serves_a_program(cli)

        [socket] = cli.private_sockets()
        with Connection(socket) as connection:
            daemon = connection.call("ping")["pid"]
        assert "/libc-2.28.so" in Path(f"/proc/{daemon}/maps").read_text()


def test_ptxas_is_served_on_glibc_2_28(tarball, tmp_path):
    ptxas = toolkits.cuda12().resolve() / "nvidia/cuda_nvcc/bin/ptxas"
    with on_glibc_2_28(tarball, tmp_path) as cli:
        cli.write("k.ptx", EMPTY_PTX + ".visible .entry k() { ret; }\n")
        runs = [cli.run("run", "--", ptxas, "-arch=sm_90", "k.ptx") for _ in range(2)]
    assert [preload.routes(run.stderr) for run in runs] == [[MISS], [HIT]]


def test_a_child_on_glibc_2_17_starts_and_is_left_alone(portable, tmp_path):
    sysroot = DEPS / "conda/oldest-glibc/x86_64-conda-linux-gnu/sysroot"
    loader = sysroot / "lib64/ld-linux-x86-64.so.2"
    child = loader, "--library-path", loader.parent, sysroot / "usr/bin/getconf", "GNU_LIBC_VERSION"
    with packages.cli_of(portable, tmp_path) as cli:
        done = cli.run("run", "--", *child)
    assert (done.stdout, done.stderr) == ("glibc 2.17\n", "")


def test_a_daemon_on_glibc_2_28_serves_an_nvrtc_that_a_client_brings(tarball, tmp_path):
    with (
        on_glibc_2_28(tarball, tmp_path) as cli,
        Daemon(toolkits=[], program=[*cli.wrapper, tarball / "bin/cupjd"]) as daemon,
    ):
        cli.variables["CUPJ_SOCKET"] = daemon.socket
        try:
            assert_serves_a_program(cli)
            assert daemon.stats()["compiles"] == 1
        finally:
            cli.run("stop")  # bwrap passes on no signal
            daemon.process.wait(processes.PATIENCE_SECONDS)


@pytest.mark.parametrize(
    "place, trusted",
    [
        ("/etc/ssl/certs/ca-certificates.crt", True),
        ("/etc/pki/tls/certs/ca-bundle.crt", True),
        ("/etc/ssl/ca-bundle.pem", True),
        ("/etc/elsewhere.pem", False),
    ],
)
def test_the_bundled_openssl_trusts_the_nodes_certificates(tarball, tmp_path, place, trusted):
    request = "req -x509 -newkey ed25519 -nodes -keyout tls.key -out tls.crt -subj /CN=store"
    output_of("openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1", cwd=tmp_path)
    port = free_port()
    tls = f"--tls-port {port} --tls-cert-file tls.crt --tls-key-file tls.key --tls-auth-clients no"
    with (
        Store(tmp_path, *tls.split()) as store,
        on_glibc_2_28(tarball, tmp_path, "--ro-bind", tmp_path / "tls.crt", place) as cli,
    ):
        cli.variables |= {"SSL_CERT_FILE": None, "SSL_CERT_DIR": None}
        cli.variables["CUPJD_FLAGS"] += f" --remote rediss://127.0.0.1:{port}"
        cli.variables["CUPJD_FLAGS"] += f" --remote-key {store.key}"

        def state():
            return cli.json("stats")["remote"]["state"]

        processes.wait_until(lambda: state() != "connecting", "it has tried")
        assert (state() == "ok") == trusted


def test_the_daemon_builds_and_runs_with_libuv_1_42(start_daemon, tmp_path):
    libuv = (DEPS / "conda/oldest-libuv").resolve()
    (tmp_path / "modules").mkdir()
    shutil.copy(libuv / "lib/pkgconfig/libuv.pc", tmp_path / "modules")
    environment = processes.clean_environment(PKG_CONFIG_PATH=tmp_path / "modules")
    options = "-GNinja", "-DCMAKE_BUILD_TYPE=None", "-DBUILD_TESTING=OFF", "-DCUPJ_WERROR=ON"
    options += (f"-DCMAKE_INSTALL_RPATH={libuv}/lib",)  # CMake adds none from inside the checkout
    configured = output_of("cmake", "-S", REPOSITORY, "-B", tmp_path, *options, env=environment)
    assert "libuv, version 1.42" in configured and "Found hiredis" in configured
    output_of("cmake", "--build", tmp_path, "--target", "cupjd", timeout=600)
    (tmp_path / "libc.so.6").write_text("not a library")
    assert "libc.so.6 => /" in output_of("ldd", "bin/cupjd", cwd=tmp_path)
    daemon = start_daemon(program=[tmp_path / "bin/cupjd"])
    assert str(libuv) in Path(f"/proc/{daemon.pid}/maps").read_text()
    assert daemon.build(SIMPLE).kernels


@pytest.mark.parametrize(
    "file",
    [
        *("bin/cupjd", "bin/cupj-client", "lib/libcupj.so.1", "lib/cupj/cupj-worker"),
        *("lib/cupj/libcupj-preload.so", "lib/cupj/libcupj-trace.so"),
    ],
)
def test_the_cross_build_is_for_aarch64(file):
    header = (BUILD / "aarch64" / file).read_bytes()[:20]
    assert int.from_bytes(header[18:], "little") == ELF_AARCH64
