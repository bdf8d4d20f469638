"""Keeps a closed or full stdout or stderr from ending a command with a traceback."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO


class StdoutError(Exception):
    """A write to stdout has failed. It is no `OSError`, so that no command takes it for the failure of a file."""

    def __init__(self, reason: OSError) -> None:
        super().__init__(f"cannot write to standard output: {reason.strerror or reason}")
        # Windows reports a pipe that has lost its reader as an invalid argument.
        self.is_broken_pipe = isinstance(reason, BrokenPipeError) or (os.name == "nt" and reason.errno == errno.EINVAL)


class _GuardedStream:
    """A stream that discards everything after a failed write. If it is stdout, that write raises `StdoutError`."""

    def __init__(self, stream: TextIO, is_stdout: bool) -> None:
        self._stream, self._is_stdout = stream, is_stdout
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._guard():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guard():
            self._stream.flush()

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with open(os.devnull, "wb") as sink:
                os.dup2(sink.fileno(), self._stream.fileno())  # or the flush at exit would fail again
            if self._is_stdout:
                raise StdoutError(error) from None


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Guards stdout and stderr for the block. What is written to one that was closed from the start is discarded."""
    with contextlib.ExitStack() as stack:
        stdout, stderr = (stream or stack.enter_context(open(os.devnull, "w")) for stream in (sys.stdout, sys.stderr))
        stack.enter_context(contextlib.redirect_stdout(_GuardedStream(stdout, is_stdout=True)))
        stack.enter_context(contextlib.redirect_stderr(_GuardedStream(stderr, is_stdout=False)))
        yield
