"""Locks for the devices that only one thread may use at a time."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

from ortkit.catalog.providers import DEVICES

NO_LOCK = contextlib.nullcontext()
_LOCKS = {name: threading.RLock() for name, device in DEVICES.items() if not device.is_thread_safe}


def lock_of(device: str) -> contextlib.AbstractContextManager[Any]:
    """Returns what any work on the device must be inside, in all sessions."""
    return _LOCKS.get(device, NO_LOCK)
