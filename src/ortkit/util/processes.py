"""Runs a child process within limits on its time and its output."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, NamedTuple

from ortkit.errors import InputError
from ortkit.util import signals
from ortkit.util.text import decoded

LONGEST_TIMEOUT = 86_400

_STDERR = 2
_CHUNK_BYTES, _KEPT_BYTES = 1 << 16, 1 << 22
_DRAIN_SECONDS = 2
_WINDOWS_EXCEPTIONS = 0xC0000000
_EXCEPTION_NAMES = {0xC0000005: "an access violation,", 0xC0000135: "a missing DLL,", 0xC0000409: "an abort,"}


class Completed(NamedTuple):
    status: int | None
    """Negative for a signal, and None if the time ran out."""
    stdout: str
    stderr: str


def check_timeout(seconds: object) -> None:
    """Raises `InputError` unless the value can serve as a time limit."""
    if not isinstance(seconds, (int, float)) or not 0 < seconds <= LONGEST_TIMEOUT:
        raise InputError(f"the time limit must be more than 0 and at most {LONGEST_TIMEOUT} seconds, not {seconds}")


def run(
    command: Sequence[str],
    seconds: float,
    variables: Mapping[str, str] | None = None,
    *,
    capture: bool = True,
    dies_with_parent: bool = False,
) -> Completed:
    """Runs a command with `variables` added to the environment. Raises `OSError` if it can't be started.

    With `capture`, the end of its output is returned, it opens no window, and its process group is killed afterwards.
    Without, it prints to our stderr and stays in our group, within the reach of the terminal's job control.
    `dies_with_parent` needs a full fork, which is for ortkit's own process, not for a program that imports ortkit.
    """
    output, environment = _STDERR, {**os.environ, **(variables or {})}
    if capture:
        output, environment["PYTHONIOENCODING"] = subprocess.PIPE, "utf-8:backslashreplace"
    with _no_windows() if capture else contextlib.nullcontext(0) as flags:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            bufsize=0,
            env=environment,
            start_new_session=capture,
            creationflags=flags,
            preexec_fn=signals.parent_death_hook() if dies_with_parent else None,
        )
    try:
        stdout, stderr = _Tail(process.stdout), _Tail(process.stderr)
        waiter = threading.Thread(target=process.wait, daemon=True)  # Popen's own time limit polls, and wakes late
        waiter.start()
        waiter.join(seconds)
        status = process.returncode
    finally:
        _kill(process, with_group=capture)
    return Completed(status, stdout.text(), stderr.text())


def describe_exit(status: int) -> str:
    """Returns how a process ended, as the rest of a sentence whose subject it is."""
    if status >= _WINDOWS_EXCEPTIONS:
        return f"crashed with {_EXCEPTION_NAMES.get(status, 'exception')} 0x{status:X}"
    if status >= 0:
        return f"exited early, with status {status}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


@contextlib.contextmanager
def _no_windows() -> Iterator[int]:
    """Yields the creation flags of a child that opens no window, not even to report a missing DLL."""
    if sys.platform == "win32":
        from ortkit.standalone import windows

        with windows.no_dialogs():
            yield subprocess.CREATE_NO_WINDOW
    else:
        yield 0


def _kill(process: subprocess.Popen[bytes], with_group: bool) -> None:
    """Kills what is left of a child, and waits briefly for it to let go of its files."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):  # a process stuck in a driver can't be killed
        if sys.platform != "win32" and with_group:
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
        process.wait(_DRAIN_SECONDS)


class _Tail(threading.Thread):
    """Drains a pipe, if there is one, keeping only its end."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        super().__init__(daemon=True)
        self._pipe = pipe
        self._end = bytearray()
        self.start()

    def run(self) -> None:
        if self._pipe is None:
            return
        with self._pipe:
            while chunk := self._pipe.read(_CHUNK_BYTES):
                self._end += chunk
                del self._end[:-_KEPT_BYTES]

    def text(self) -> str:
        self.join(_DRAIN_SECONDS)  # a daemon that the child started may hold the pipe open
        return decoded(bytes(self._end))
