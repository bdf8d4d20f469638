"""Keeps a repair apart from a second repair, and from programs that hold its files."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator

from ortkit.fix import InstallError

_POLL_SECONDS = 0.2


@contextlib.contextmanager
def locked(prefix: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Locks the folder itself, which writes nothing. NFS and Windows lock only files, so there a local one stands in.

    The system drops the lock with its process, so none goes stale.
    """
    digest = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(prefix)))).hexdigest()[:16]
    lock_file = os.path.join(tempfile.gettempdir(), f"ortkit-{digest}.lock")
    with contextlib.ExitStack() as stack:
        try:
            _acquire(stack, os.open(prefix, os.O_RDONLY), on_wait)
        except OSError:
            _acquire(stack, os.open(lock_file, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)), on_wait)
        yield


def check_not_in_use(paths: Iterable[str]) -> None:
    """Raises `InstallError` on Windows if a program has loaded one of the files, which then can't be deleted."""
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
