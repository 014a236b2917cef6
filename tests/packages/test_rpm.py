"""The RPM's contents, requirements and scriptlets."""

import re

import pytest

from harness import packages
from harness.processes import output_of

GLIBC = r"(ld-linux-x86-64|libc|libdl|libm|libpthread|librt)\.so\.\d\((GLIBC_2\.(\d+)[.\d]*)?\).*"


def query(*options):
    return output_of("rpm", "--query", "--package", *options, packages.find("cupj-*.rpm"))


def files_in(prefix):
    return {path.relative_to(prefix) for path in prefix.rglob("*") if not path.is_dir()}


def test_it_holds_what_the_tarball_does_and_owns_only_its_own_folders(rpm, tarball):
    assert {str(path) for path in files_in(rpm) ^ files_in(tarball)} == {"share/pkgconfig/cupj.pc"}
    listing = query("--queryformat", "[%{FILEUSERNAME} %{FILEMODES:perms} %{FILENAMES}\n]")
    for owner, mode, path in map(str.split, listing.splitlines()):
        assert owner == "root" and "cupj" in path
        assert mode.startswith("l") or "w" not in mode[4:]


def test_it_requires_only_glibc_2_28_and_a_shell():
    for need in query("--requires").splitlines():
        if library := re.fullmatch(GLIBC, need):
            assert int(library[3] or 0) <= 28
        else:
            assert need in ("/bin/sh", "coreutils", "rtld(GNU_HASH)") or need.startswith("rpmlib(")


def test_it_offers_neither_nvrtc_nor_its_bundled_libraries():
    offered = {re.split(r"[ (]", line)[0] for line in query("--provides").splitlines()}
    assert offered == {"cupj", "libcupj.so.1", "pkgconfig"}


@pytest.fixture
def transact(rpm, tmp_path):
    """Runs scriptlets as rpm would, in a scratch root, and returns what they asked of systemctl."""
    (tmp_path / "default").mkdir()
    (tmp_path / "systemctl").write_text('#!/bin/sh\necho "$*"\n')
    (tmp_path / "systemctl").chmod(0o755)
    root = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/run"]
    root += ["--tmpfs", "/usr/share", "--ro-bind", rpm / "share/cupj", "/usr/share/cupj"]
    root += ["--bind", tmp_path / "default", "/etc/default"]
    root += ["--setenv", "PATH", f"{tmp_path}:/usr/bin:/bin"]

    def run(*scriptlets, booted=True):
        shell = [*root, *["--dir", "/run/systemd/system"] * booted, "sh", "-c"]
        return "".join(
            output_of(*shell, query("--queryformat", f"%{{{name}}}"), name, count)
            for name, count in scriptlets
        ).splitlines()

    return run


def test_an_install_enables_and_starts_the_socket(transact, tmp_path):
    assert transact(("POSTIN", 1)) == ["enable cupjd.socket", "daemon-reload", "start cupjd.socket"]
    assert "CUPJD_FLAGS" in (tmp_path / "default/cupjd").read_text()


def test_an_install_into_an_image_only_enables_it(transact):
    assert transact(("POSTIN", 1), booted=False) == ["enable cupjd.socket"]


def test_an_upgrade_restarts_the_daemon_and_keeps_the_flags(transact, tmp_path):
    (tmp_path / "default/cupjd").write_text("CUPJD_FLAGS=--workers 3\n")
    asked = transact(("POSTIN", 2), ("PREUN", 1), ("POSTUN", 1))
    assert asked == ["daemon-reload", "--no-block try-restart cupjd.service", "daemon-reload"]
    assert (tmp_path / "default/cupjd").read_text() == "CUPJD_FLAGS=--workers 3\n"


def test_a_removal_stops_and_disables_both_units(transact):
    assert transact(("PREUN", 0), ("POSTUN", 0)) == [
        "stop cupjd.socket cupjd.service",
        "reset-failed cupjd.*",
        "disable cupjd.socket cupjd.service",
        "daemon-reload",
    ]
