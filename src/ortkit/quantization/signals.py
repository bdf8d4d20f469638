"""Lets a run clean up after itself when it is told to stop."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterable, Iterator

_FATAL = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def unwinding() -> contextlib.AbstractContextManager[None]:
    """A signal that would end the process on the spot unwinds the block first, and then ends it."""
    return _held_back([number for number in _FATAL if signal.getsignal(number) == signal.SIG_DFL], unwinds=True)


def postponed() -> contextlib.AbstractContextManager[None]:
    """Signals to stop take effect after the block."""
    return _held_back([number for number in (signal.SIGINT, *_FATAL) if signal.getsignal(number) is not None], False)


@contextlib.contextmanager
def _held_back(numbers: Iterable[int], unwinds: bool) -> Iterator[None]:
    received: list[int] = []

    def receive(number: int, frame: object) -> None:
        received.append(number)
        if unwinds and len(received) == 1:
            raise SystemExit(128 + number)  # also the status of a container's first process, which signals spare

    may_handle = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.signal(number, receive) for number in numbers if may_handle}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
