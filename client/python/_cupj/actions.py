"""libcupj's actions, through ctypes. cupj.h has their contract."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import queue
import signal
import threading
import time
import traceback
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Callable, TypeVar

T = TypeVar("T")
Outputs = dict[str, bytes]

# Raise this with a fix that could change what is stored.
KEY_VERSION = 1
# How long the others wait for a process that has stopped, or waits for something itself.
LEASE_MS = 30_000
PATIENCE_MS, BACKOFF_MS = 3_000, 60_000

OK, MISS = 0, 104
TEST = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p)
# A function's result, and the arguments that follow its client or action.
PROTOTYPES: dict[str, tuple[type | None, list[type]]] = {
    "client_new": (c_void_p, []),
    "client_set_patience": (None, [c_int]),
    "client_set_backoff": (None, [c_int]),
    "action_new": (c_void_p, [c_char_p, c_char_p]),
    "action_add_key": (None, [c_char_p, c_size_t]),
    "action_set_test": (None, [TEST, c_void_p]),
    "action_set_lease": (None, [c_int]),
    "action_lookup": (c_int, [c_int]),
    "action_output_name": (c_char_p, [c_size_t]),
    "action_output": (c_void_p, [c_char_p, POINTER(c_size_t)]),
    "action_reject": (None, []),
    "action_add_output": (None, [c_char_p, c_char_p, c_size_t]),
    "action_add_condition": (None, [c_char_p]),
    "action_renew": (None, []),
    "action_store": (c_int, []),
    "action_abandon": (None, [c_char_p]),
    "action_cache": (c_char_p, []),
    "action_message": (c_char_p, []),
    "action_free": (None, []),
}


class Declined(Exception):
    """The result is not to be shared. The text says why, in the job's summary."""


def take(statuses: queue.SimpleQueue[int]) -> int:
    return statuses.get()


def is_from_signal(error: BaseException) -> bool:
    """Whether a signal's handler has raised it, as for a timeout. It is then the job's to catch."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = [getattr(getattr(each, "func", each), "__code__", None) for each in handlers]
    codes.append(take.__code__)  # for a handler that has removed itself
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code in codes for frame, _ in frames)


@functools.cache
def connect() -> tuple[ctypes.CDLL, int]:
    library = ctypes.CDLL(str(Path(__file__).parents[3] / "libcupj.so.1"))
    for name, (result, arguments) in PROTOTYPES.items():
        function = getattr(library, f"cupj_{name}")
        function.restype, function.argtypes = result, [c_void_p, *arguments]
    client = library.cupj_client_new(None)
    library.cupj_client_set_patience(client, PATIENCE_MS)
    library.cupj_client_set_backoff(client, BACKOFF_MS)
    return library, client


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def reason_for(error: BaseException) -> str:
    return str(error) if isinstance(error, Declined) else f"cupj met {error!r}"


class Action:
    """One result. It ends with store(), end() or its `with` block. One thread at a time may use it.

    The key is plain data, whose repr() is the same in every process. Take a lease only for work
    that waits for no other process of the job.
    """

    def __init__(self, kind: str, name: str, key: object, *, lease: bool) -> None:
        self.cupj, client = connect()
        self.title, self.lease, self.pid = f"{kind} {name}", lease, os.getpid()
        self.handle = self.cupj.cupj_action_new(client, encode(kind), encode(name[:200]))
        self.is_stored = False
        self.finishing = threading.Event()
        self.thread: threading.Thread | None = None
        text = encode(repr((KEY_VERSION, key)))
        self.cupj.cupj_action_add_key(self.handle, text, len(text))
        self.cupj.cupj_action_set_lease(self.handle, LEASE_MS if lease else 0)

    def __enter__(self) -> Action:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        """After an error, all who wait compile at once, and so each meets that error itself."""
        if isinstance(error, (KeyboardInterrupt, SystemExit)) or (error and is_from_signal(error)):
            self.end()
        else:
            self.end("it failed" if error else "the framework did not cache it")

    def find(
        self, use: Callable[[Outputs], T | None], holds: Callable[[str], object] | None = None
    ) -> T | None:
        """What `use` makes of the stored outputs, which ends the action. If it returns None or
        raises, they count as damaged. `holds` tests a variant's condition."""

        def test(_context: object, condition: bytes) -> bool:
            with contextlib.suppress(Exception):
                return bool(holds and holds(condition.decode()))
            return False

        self.test = TEST(test)
        self.cupj.cupj_action_set_test(self.handle, self.test, None)
        if (self.wait() if self.lease else self.cupj.cupj_action_lookup(self.handle, -1)) == OK:
            try:
                if (result := use(self.outputs())) is not None:
                    self.end()
                    return result
            except Exception as error:
                if is_from_signal(error):
                    raise
            self.cupj.cupj_action_reject(self.handle)
        return None

    def outputs(self) -> Outputs:
        found: Outputs = {}
        size = c_size_t()
        while (name := self.cupj.cupj_action_output_name(self.handle, len(found))) is not None:
            data = self.cupj.cupj_action_output(self.handle, name, size)
            found[name.decode()] = ctypes.string_at(data, size.value)
        return found

    def wait(self) -> int:
        """Looks up on another thread, since Python handles no signal during a call of C."""
        statuses: queue.SimpleQueue[int] = queue.SimpleQueue()
        handle = self.handle

        def lead() -> None:
            statuses.put(status := self.cupj.cupj_action_lookup(handle, -1))
            if status == MISS:
                self.renew(handle)

        def free_later() -> None:
            thread.join()
            self.cupj.cupj_action_free(handle)

        thread = threading.Thread(target=lead, name="cupj", daemon=True)
        try:
            thread.start()
            self.thread = thread
            return take(statuses)
        except BaseException:
            if thread.ident is None:
                raise
            self.handle = None
            self.finishing.set()
            threading.Thread(target=free_later, name="cupj", daemon=True).start()
            raise

    def renew(self, handle: int) -> None:
        """Only while the process computes: it may be waiting for one of those who wait for it."""
        seconds, used = LEASE_MS / 10_000, time.process_time()
        while not self.finishing.wait(seconds):
            before, used = used, time.process_time()
            if used - before > seconds / 50:
                self.cupj.cupj_action_renew(handle)

    def stop_renewing(self) -> None:
        self.finishing.set()
        if self.thread:
            self.thread.join()

    def store(self, outputs: Outputs, condition: str | None = None) -> None:
        self.stop_renewing()
        for name, data in outputs.items():
            self.cupj.cupj_action_add_output(self.handle, name.encode(), data, len(data))
        if condition:
            self.cupj.cupj_action_add_condition(self.handle, condition.encode())
        self.is_stored = self.cupj.cupj_action_store(self.handle) == OK
        self.end()

    def end(self, reason: str | None = None) -> None:
        """With no reason, one of those who wait takes over. A child of fork() leaves it alone."""
        if not self.handle or self.pid != os.getpid():
            return
        self.stop_renewing()
        handle, self.handle = self.handle, None
        if reason:
            self.cupj.cupj_action_abandon(handle, encode(reason[:500]))
        tier = self.cupj.cupj_action_cache(handle).decode()
        why = self.cupj.cupj_action_message(handle).decode(errors="replace")
        self.cupj.cupj_action_free(handle)
        if tier != "miss":
            debug(f"{self.title}: by the daemon ({tier})")
        elif why:
            debug(f"{self.title}: in this process (not kept: {why})")
        elif self.is_stored:
            debug(f"{self.title}: in this process (miss)")


def debug(line: str) -> None:
    if os.environ.get("CUPJ_DEBUG", "") not in ("", "0"):
        plain = "".join(each if each.isprintable() else "?" for each in line)
        with contextlib.suppress(OSError):
            os.write(2, encode(f"cupj[{os.getpid()}]: {plain}\n"))


def count_unshared(kind: str, name: str, reason: str) -> None:
    with contextlib.suppress(Exception):
        Action(kind, name, None, lease=False).end(reason)
