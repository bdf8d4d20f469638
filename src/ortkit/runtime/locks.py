"""The devices that only one thread may use at a time."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

_LOCKS = {"webgpu": threading.RLock()}  # two runs at once crash the process, even in different sessions
NO_LOCK = contextlib.nullcontext()


class NestedLock:
    """Enters one context manager and then another. Unlike an `ExitStack`, it can be shared and used again."""

    def __init__(self, outer: contextlib.AbstractContextManager[Any], inner: contextlib.AbstractContextManager[Any]):
        self._outer, self._inner = outer, inner

    def __enter__(self) -> None:
        self._outer.__enter__()
        try:
            self._inner.__enter__()
        except BaseException:
            self._outer.__exit__(None, None, None)
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            self._inner.__exit__(None, None, None)
        finally:
            self._outer.__exit__(None, None, None)


def lock_of(device: str) -> contextlib.AbstractContextManager[Any]:
    return _LOCKS.get(device, NO_LOCK)
