"""A system's search for a library, replayed from files. `linux.loader` and `windows.loader` give the order."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ortkit.native import Binary, DamagedBinary, ForeignBinary
from ortkit.records.libraries import Attempt, Lookup, Stage
from ortkit.records.machine import Driver
from ortkit.records.packages import Interpreter

Chain = Sequence[Binary]
"""The binary that asks for a library, the one that linked it, and so on up to the one that was opened by name."""


class Place(NamedTuple):
    """A folder where NVIDIA's libraries get installed, whether or not the loader looks there."""

    folder: str
    origin: str
    home: str


class Loader(ABC):
    """The dynamic loader of one interpreter's process."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self._opened: dict[str, Binary] = {}

    def open(self, path: str) -> Binary:
        if path not in self._opened:
            self._opened[path] = self.read(path)
        return self._opened[path]

    def try_open(self, path: str) -> Binary | None:
        return self.open(path) if self.examine("", path).outcome == "found" else None

    def examine(self, step: str, path: str) -> Attempt:
        try:
            machine = self.open(path).machine
        except PermissionError:
            return Attempt(step, path, "no permission")
        except (OSError, ValueError):
            return Attempt(step, path, "broken link" if os.path.islink(path) else "absent")
        except ForeignBinary as error:
            return Attempt(step, path, "other architecture", str(error))
        except DamagedBinary as error:
            return Attempt(step, path, "damaged", str(error))
        if machine != self.interpreter.machine and not machine.startswith("machine"):
            return Attempt(step, path, "other architecture", f"built for {machine}")
        return Attempt(step, path, "found")

    def locate(self, soname: str, chain: Chain = (), stage: Stage = "load") -> Lookup:
        needed_by = chain[0].path if chain else self.interpreter.binary
        tried: list[Attempt] = []
        for step, path in self._search(soname, chain, stage):
            if any(attempt.path == path for attempt in tried):
                continue
            tried.append(attempt := self.examine(step, path))
            if attempt.outcome == "found":
                library = self.open(path)
                return Lookup(soname, needed_by, stage, tuple(tried), library.soname, self.version_of(library))
            if attempt.outcome == "damaged":
                break
        return Lookup(soname, needed_by, stage, tuple(tried))

    def places(self) -> Iterator[Place]:
        """Each folder once, from the environment's own to the system's."""
        seen: set[object] = {None}
        for place in self._places():
            if (folder := identity(place.folder)) not in seen:
                seen.add(folder)
                yield place

    def is_the_system_s(self, soname: str, path: str | None = None) -> bool:
        """Whether a library, and all that it needs, can be taken for granted."""
        return False

    def refuses_executable_stacks(self) -> bool:
        return False

    @abstractmethod
    def read(self, path: str) -> Binary: ...

    @abstractmethod
    def version_of(self, library: Binary) -> str | None: ...

    @abstractmethod
    def find_driver(self) -> Driver:
        """Which of NVIDIA's driver libraries it would take, and which others exist."""

    @abstractmethod
    def _search(self, soname: str, chain: Chain, stage: Stage) -> Iterable[tuple[str, str]]:
        """Each step, and the path that it tries."""

    @abstractmethod
    def _places(self) -> Iterable[Place]: ...


def loader_for(interpreter: Interpreter) -> Loader:
    if interpreter.system == "windows":
        from ortkit.native.windows_loader import WindowsLoader

        return WindowsLoader(interpreter)
    from ortkit.native.glibc_loader import GlibcLoader

    return GlibcLoader(interpreter)


def real_file(path: str) -> str:
    """The file behind a link. Links among its folders are left, which is what makes this quick."""
    return os.path.realpath(path) if os.path.islink(path) else path


def identity(path: str) -> object:
    """The same for every path that leads to one file or folder; None if there is none."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    # Some of Windows's network and removable drives number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.abspath(path))


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (OSError, ValueError):
        return []


def newest_first(names: Iterable[str]) -> list[str]:
    """By the numbers in them, as in `cuda-12.10` and `v12.9`."""

    def numbers(name: str) -> list[int]:
        return [int(digits) for digits in "".join(c if c in "0123456789" else " " for c in name).split()]

    return sorted(names, key=numbers, reverse=True)


def trying(step: str, folders: Iterable[str], soname: str) -> Iterator[tuple[str, str]]:
    return ((step, os.path.join(folder, soname)) for folder in folders)
