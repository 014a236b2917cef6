"""Changes to files that a careless cache would miss."""

import os
import time

from harness import processes

TRUSTED_AFTER_SECONDS = 0.12


def settle(folder):
    """Waits until the library trusts the stamp of every file in `folder`."""
    newest = max(path.lstat().st_ctime for path in folder.rglob("*"))
    processes.wait_until(lambda: time.time() > newest + TRUSTED_AFTER_SECONDS, "the files are old")


def overwrite_keeping_mtime(path, text):
    before = path.stat()
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def point(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)
