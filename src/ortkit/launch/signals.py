"""Passes signals on to the program, but not those that reach it anyway: many programs quit hard on a second Ctrl-C.

A signal does not say whether it went to the whole process group. So a witness in the group, an idle `cat`, blocks
them all, and Linux shows which are pending for it.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator

assert sys.platform != "win32"

_FROM_A_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)
_FROM_OTHERS = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGABRT)
_PASSED_ON = (*_FROM_A_TERMINAL, *_FROM_OTHERS)
_MOMENT = 0.02


@contextlib.contextmanager
def held_back() -> Iterator[Iterable[int]]:
    """Gives the mask from before."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    try:
        yield mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def pass_on_to(program: subprocess.Popen[bytes]) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # while it is ignored, exit statuses are lost
    witness = _Witness()

    def pass_on(number: int, frame: object) -> None:
        with contextlib.suppress(OSError):
            has_arrived = witness.has_seen(number) and os.getpgid(program.pid) == os.getpgrp()
            if program.returncode is None and not has_arrived:
                os.kill(program.pid, number)

    for number in _PASSED_ON:
        signal.signal(number, pass_on)


class _Witness:
    def __init__(self) -> None:
        self._process = self._start()

    def has_seen(self, number: int) -> bool:
        time.sleep(_MOMENT)  # a service manager signals its processes one by one
        process = self._process
        if process is None:
            return number in _FROM_A_TERMINAL and os.isatty(2)
        with open(f"/proc/{process.pid}/status", "rb") as status:
            pending = next((int(line.split()[1], 16) for line in status if line.startswith(b"ShdPnd:")), 0)
        if not pending >> (number - 1) & 1:
            return False
        self._process = self._start()  # nothing clears a pending signal
        process.kill()
        process.communicate()
        return True

    @staticmethod
    def _start() -> subprocess.Popen[bytes] | None:
        """It ends when this process does, which closes its input."""
        quiet = subprocess.DEVNULL
        with held_back(), contextlib.suppress(OSError, ValueError), open("/proc/self/status", "rb") as status:
            if b"ShdPnd:" in status.read():
                return subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={})
        return None
