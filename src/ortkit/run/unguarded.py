"""Finds the program's processes that have loaded ONNX Runtime without the guard. Only Linux lets it look."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator

_RUNTIME = re.compile(rb" r-xp .*/(onnxruntime_pybind11_state|libonnxruntime\.so)")
_MARK_OF_THE_GUARD = b"/target/guard/package.py"
_PROBE = b"/target/enter.py"


class Strays:
    def __init__(self, program: int) -> None:
        self._family, self._seen, self._settled = {program}, {program}, set[int]()

    def new(self) -> Iterator[str]:
        """The command line of each that has not been named yet."""
        self._update_family()
        for process in self._family - self._settled:
            mapped = _read(process, "maps")
            if b"onnxruntime" in mapped and _RUNTIME.search(mapped):
                self._settled.add(process)
                command = _read(process, "cmdline")
                if command and _MARK_OF_THE_GUARD not in mapped and _PROBE not in command:
                    yield os.fsdecode(command.rstrip(b"\0").replace(b"\0", b" "))

    def _update_family(self) -> None:
        alive = set()
        with contextlib.suppress(OSError):
            alive = {int(name) for name in os.listdir("/proc") if name.isdecimal()}
        parents = {process: _parent(process) for process in alive - self._seen}
        while born := {process for process, parent in parents.items() if parent in self._family} - self._family:
            self._family |= born
        self._seen, self._family, self._settled = alive, self._family & alive, self._settled & alive


def _parent(process: int) -> int:
    fields = _read(process, "stat").rpartition(b")")[2].split()
    return int(fields[1]) if fields else 0


def _read(process: int, name: str) -> bytes:
    try:
        with open(f"/proc/{process}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""
