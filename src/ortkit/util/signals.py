"""Controls when a signal to stop takes effect, and ties a child's life to its parent's."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator

_TERMINATING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_PR_SET_PDEATHSIG = 1


def deferred() -> contextlib.AbstractContextManager[None]:
    """Returns a context in which Ctrl-C and the like wait until the block has ended."""
    handled = [n for n in (signal.SIGINT, *_TERMINATING) if signal.getsignal(n) not in (None, signal.SIG_IGN)]
    return _intercepted(handled, unwinds=False)


def unwinding() -> contextlib.AbstractContextManager[None]:
    """Returns a context in which a signal that would end the process on the spot unwinds the block first."""
    return _intercepted(_fatal(), unwinds=True)


def treat_as_ctrl_c() -> None:
    """Makes the signals that would end the process on the spot raise `KeyboardInterrupt` from now on."""
    for number in _fatal():
        signal.signal(number, signal.default_int_handler)


def parent_death_hook() -> Callable[[], object] | None:
    """Returns a `preexec_fn` with which a child is killed when its parent dies, or None if the system has none."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            prctl = ctypes.CDLL(None).prctl
            return lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    return None


def _fatal() -> list[int]:
    """Returns the terminating signals that are neither handled nor ignored, as SIGHUP is under nohup."""
    return [number for number in _TERMINATING if signal.getsignal(number) == signal.SIG_DFL]


@contextlib.contextmanager
def _intercepted(numbers: Iterable[int], unwinds: bool) -> Iterator[None]:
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
