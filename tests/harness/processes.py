"""Running programs, and watching them through /proc."""

import os
import re
import resource
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

# Only a hang reaches this: no test depends on how long anything takes.
PATIENCE_SECONDS = 120


def wait_until(condition, what):
    """For events that no descriptor signals. Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)
    return value


def run(*command, **options):
    """Runs a program to its end, and captures its output as text."""
    options = {"text": True, "timeout": PATIENCE_SECONDS, **options}
    return subprocess.run([str(word) for word in command], capture_output=True, **options)


def output_of(*command, **options):
    """The output of a program that must succeed."""
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def clean_environment(**variables):
    """Ours, without what would lead a program to the developer's own daemon."""
    foreign = (
        "CUPJ_SOCKET",
        "CUPJ_SEED",
        "CUPJ_SPOOL",
        "CUPJD_",
        "SLURM_",
        "NOTIFY_SOCKET",
        "LISTEN_",
    )
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    merged = {**kept, **variables}
    return {name: str(value) for name, value in merged.items() if value is not None}


def allow_descriptors(count):
    """Lets this process open `count` files, or skips the test."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < count:
        pytest.skip(f"needs {count} descriptors, and may have {most}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def assert_no_sanitizer_report(output):
    assert not re.search(r"Sanitizer|: runtime error: ", output), output


def _state_and_parent(pid):
    with suppress(OSError):
        state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
        return state, int(parent)
    return b"X", 0


def is_running(pid):
    """Its first thread can be a zombie while the others still hold its files."""
    with suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
        return any(_state_and_parent(thread)[0] not in b"ZX" for thread in threads)
    return False


def _parents():
    everyone = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return {pid: _state_and_parent(pid)[1] for pid in everyone}


def children(pid):
    return [child for child, parent in _parents().items() if parent == pid]


def descendants(pid):
    parents = _parents()
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family[1:]


def with_variable(name, value):
    """The processes that were started with it."""
    found = []
    for pid in _parents():
        with suppress(OSError):
            if f"{name}={value}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                found.append(pid)
    return found


def command_of(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text().split("\0")
    return []


def open_files(pid):
    files = []
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            files.append(os.readlink(descriptor))
    return files
