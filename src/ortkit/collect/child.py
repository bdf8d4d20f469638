"""Runs a job of `ortkit.standalone` in another interpreter, within limits on time and output."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple

from ortkit.records.machine import Ending
from ortkit.standalone import enter, guard
from ortkit.util.text import decoded

_CHUNK_BYTES, _KEPT_BYTES = 1 << 16, 1 << 22
_DRAIN_SECONDS = 2
_LOG_CHARACTERS = 8000
_WINDOWS_EXCEPTIONS = 0xC0000000
_EXCEPTION_NAMES = {0xC0000005: "an access violation,", 0xC0000135: "a missing DLL,", 0xC0000409: "an abort,"}


class Outcome(NamedTuple):
    ending: Ending
    fields: dict[str, Any]
    """All that the job reported; a later report replaces an earlier one."""
    log: str
    """The end of everything else that it printed."""
    death: str = ""
    """How it ended, unless it finished."""


def run_job(
    python: str, job: str, request: Mapping[str, object], seconds: float, variables: Mapping[str, str] | None = None
) -> Outcome:
    """Raises `OSError` if `python` can't be started."""
    with _unseen() as flags:
        process = subprocess.Popen(
            [python, "-B", enter.__file__, job, json.dumps(request)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            env={**os.environ, **(variables or {}), "ORT_DISABLE_TELEMETRY": "1", guard.VARIABLE: ""},
            start_new_session=True,
            creationflags=flags,
        )
    output, errors = _Tail(process.stdout), _Tail(process.stderr)
    waiter = threading.Thread(target=process.wait, daemon=True)  # Popen's own time limit polls, and wakes late
    waiter.start()
    try:
        waiter.join(seconds)
        status = process.returncode
    finally:
        _kill_with_children(process)
    fields, noise = _split_reports(output.text())
    log = "\n".join([*noise, errors.text()]).strip()[-_LOG_CHARACTERS:]
    if fields.pop("finished", False):
        return Outcome("finished", fields, log)
    if status is None:
        return Outcome("hung", fields, log, f"gave no answer within {seconds:g} seconds")
    return Outcome("crashed", fields, log, describe_exit(status))


@contextlib.contextmanager
def _unseen() -> Iterator[int]:
    """The creation flags of a child that opens no window, not even to report a DLL that is missing."""
    if sys.platform == "win32":
        from ortkit.standalone import windows

        with windows.no_dialogs():
            yield subprocess.CREATE_NO_WINDOW
    else:
        yield 0


class _Tail(threading.Thread):
    """Drains a pipe, keeping only its end."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        super().__init__(daemon=True)
        assert pipe is not None
        self._pipe = pipe
        self._end = bytearray()
        self.start()

    def run(self) -> None:
        with self._pipe:
            while chunk := self._pipe.read(_CHUNK_BYTES):
                self._end += chunk
                del self._end[:-_KEPT_BYTES]

    def text(self) -> str:
        self.join(_DRAIN_SECONDS)  # a daemon that the child started may hold the pipe open
        return decoded(bytes(self._end))


def _kill_with_children(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()


def _split_reports(output: str) -> tuple[dict[str, Any], list[str]]:
    fields: dict[str, Any] = {}
    noise = []
    for line in filter(None, output.split("\n")):
        if line.startswith(enter.MARK):
            with contextlib.suppress(ValueError, TypeError):
                fields.update(json.loads(line.removeprefix(enter.MARK)))
        else:
            noise.append(line)
    return fields, noise


def describe_exit(status: int) -> str:
    if status >= _WINDOWS_EXCEPTIONS:
        return f"crashed with {_EXCEPTION_NAMES.get(status, 'exception')} {status:#X}".replace("0X", "0x")
    if status >= 0:
        return f"exited early, with status {status}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
