"""Acting as other users and in namespaces. A test that cannot is skipped, with the reason."""

import os

import pytest

from harness import processes
from harness.daemon import Daemon

ALICE, BOB, SERVICE = 61001, 61002, 61003


def as_user(uid):
    """The start of a command that runs as `uid`."""
    return _wrapper("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups")


def bound_by_modes():
    """The start of a command that a file's mode keeps out, even as root."""
    return ("setpriv", "--bounding-set=-dac_override,-dac_read_search") * (os.geteuid() == 0)


def in_pid_namespace():
    return _wrapper("unshare", "--pid", "--fork", "--mount-proc")


def in_user_namespace():
    """It maps root, and no other uid."""
    return _wrapper("unshare", "--user", "--map-root-user")


def with_mount(*arguments):
    """The start of a command that alone sees the effect of `mount ARGUMENTS`."""
    words = " ".join(f'"${number}"' for number in range(1, len(arguments) + 1))
    script = f'mount {words} && shift {len(arguments)} && exec "$@"'
    return _wrapper("unshare", "--mount", "sh", "-c", script, "sh", *arguments)


def _wrapper(*words):
    if os.geteuid() != 0:
        pytest.skip(f"{words[0]} needs root")
    if (trial := processes.run(*words, "true")).returncode != 0:
        pytest.skip(f"{words[0]} is not allowed here: {trial.stderr}")
    return words


def connect_as(uid, daemon):
    """A connection that the kernel reports as that user's."""
    as_user(uid)
    daemon.folder.chmod(0o755)
    os.seteuid(uid)
    try:
        return daemon.connect()
    finally:
        os.seteuid(0)


def daemon_of_the_service_user(public, *flags):
    """`public` is the fixture of that name."""
    daemon = Daemon(*flags, program=(*as_user(SERVICE), public / "bin/cupjd"))
    os.chown(daemon.folder, SERVICE, SERVICE)
    daemon.folder.chmod(0o755)
    return daemon


def new_tenant(folder):
    """A file for $CUPJ_TENANT_FILE. With it a shared daemon is as good as a new one."""
    path = folder / f"tenant-{os.urandom(4).hex()}"
    path.write_text(os.urandom(16).hex())
    return path
