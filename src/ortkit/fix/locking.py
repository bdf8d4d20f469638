"""Keeps everything else away from a repair: a second repair, signals, and programs that hold its files."""

from __future__ import annotations

import contextlib
import hashlib
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator

from ortkit.fix import InstallError

INTERRUPTIONS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_POLL_SECONDS = 0.2


@contextlib.contextmanager
def locked(prefix: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Locks the folder itself, which writes nothing. NFS and Windows lock only files, so there a local one stands in.

    The system drops the lock with its process, so none goes stale.
    """
    digest = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(prefix)))).hexdigest()[:16]
    stand_in = os.path.join(tempfile.gettempdir(), f"ortkit-{digest}.lock")
    with contextlib.ExitStack() as stack:
        try:
            _acquire(stack, os.open(prefix, os.O_RDONLY), on_wait)
        except OSError:
            _acquire(stack, os.open(stand_in, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)), on_wait)
        yield


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and the like take effect afterwards: renaming takes about a second."""
    caught: list[int] = []
    before = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in INTERRUPTIONS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    for number in caught[:1]:
        signal.raise_signal(number)


def check_not_in_use(paths: Iterable[str]) -> None:
    """Windows can't delete a DLL that a program has loaded, so a change to it could not be finished or undone."""
    if sys.platform == "win32":
        from ortkit.standalone import windows

        for path in paths:
            if path.lower().endswith((".dll", ".pyd", ".exe")) and windows.is_in_use(path):
                raise InstallError(
                    f"{path} is in use. Close every program that runs this environment's Python, "
                    "such as a notebook's kernel or ComfyUI, and try again"
                )


def _acquire(stack: contextlib.ExitStack, descriptor: int, on_wait: Callable[[], None]) -> None:
    stack.callback(os.close, descriptor)
    if not _try_to_lock(descriptor):
        on_wait()
        while not _try_to_lock(descriptor):
            time.sleep(_POLL_SECONDS)


def _try_to_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
