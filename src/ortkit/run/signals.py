"""Waits for the program, and passes signals on to it; but not those that reach it anyway.

Many programs quit hard on a second Ctrl-C, and a signal does not say whether it went to the whole process group. So
a witness in the group, an idle `cat`, blocks them all, and Linux shows which are pending for it.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Set

assert sys.platform != "win32"

_STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_FROM_A_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, signal.SIGCONT, *_STOPPING}
_OUR_OWN = {signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_PASSED_ON = set(signal.valid_signals()) - {signal.SIGKILL, signal.SIGSTOP, *_OUR_OWN}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_GRACE_SECONDS = 0.02


def block() -> Callable[[], None]:
    """Blocks what `wait_for` awaits. Returns the function that gives the program what this process inherited."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    on_child = signal.signal(signal.SIGCHLD, lambda *_: None)  # while it is ignored, exit statuses are lost

    def restore() -> None:
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    return restore


def wait_for(program: int) -> int:
    """Returns the program's exit status, negative for a signal. Job control stops this process once it has stopped."""
    witness, is_stopped, is_asked_to_stop = _start_witness(), False, False
    while True:
        changed, status = os.waitpid(program, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if changed and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
            return os.waitstatus_to_exitcode(status)
        is_stopped = os.WIFSTOPPED(status) if changed else is_stopped
        if is_stopped and is_asked_to_stop:
            is_asked_to_stop = False
            os.kill(os.getpid(), signal.SIGSTOP)
        first = signal.sigwait(_AWAITED)
        if first == signal.SIGCHLD:
            continue
        time.sleep(_GRACE_SECONDS)  # a service manager signals its processes one by one
        numbers = [first, *_take_pending()]
        witness, seen = _signals_sent_to_group(witness)
        is_asked_to_stop = not _STOPPING.isdisjoint(numbers) or (is_asked_to_stop and signal.SIGCONT not in numbers)
        numbers += _take_pending(seen)  # those that came while the witness was being replaced
        with contextlib.suppress(OSError):
            has_arrived = seen if os.getpgid(program) == os.getpgrp() else set()
            for number in (number for number in numbers if number not in has_arrived):
                os.kill(program, number)


def _take_pending(among: Set[int] = _PASSED_ON) -> list[int]:
    return [signal.sigwait([number]) for number in sorted(signal.sigpending().intersection(among))]


def _signals_sent_to_group(witness: subprocess.Popen[bytes] | None) -> tuple[subprocess.Popen[bytes] | None, set[int]]:
    """Returns the witness to use from now on, and the signals that the whole group has got.

    Nothing clears a pending signal, so a witness that has seen one is replaced.
    """
    if witness is None:
        return None, set(_FROM_A_TERMINAL if os.isatty(2) else ())
    if not _pending_for(witness.pid):
        return witness, set()
    successor, seen = _start_witness(), _pending_for(witness.pid)
    witness.kill()
    witness.communicate()
    return successor, seen or set()


def _start_witness() -> subprocess.Popen[bytes] | None:
    """Starts a process that inherits the blocked signals, and ends when our exit closes its input."""
    quiet = subprocess.DEVNULL
    with contextlib.suppress(OSError):
        if _pending_for(os.getpid()) is not None:
            return subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={})
    return None


def _pending_for(process: int) -> set[int] | None:
    try:
        with open(f"/proc/{process}/status", "rb") as status:
            mask = next(int(line.split()[1], 16) for line in status if line.startswith(b"ShdPnd:"))
    except (OSError, StopIteration):
        return None
    return {number for number in _PASSED_ON if mask >> (number - 1) & 1}
