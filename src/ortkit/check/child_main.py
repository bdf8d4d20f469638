"""The child process of a check: `python enter.py FOLDER PATH...`. That Python need not have ortkit installed.

It reads the request from the folder. Before each step it adds to a journal there the step's name and the report so far.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

REQUEST, JOURNAL = "request", "journal"
PROTOCOL = 5  # the two processes may be of different releases of Python


class _PackageFinder:
    """Finds a few packages on the command's own path, and hides the rest of that."""

    def __init__(self, names: Sequence[str], path: Sequence[str]) -> None:
        self._names, self._path = names, path

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._path) if name in self._names else None


def _main(folder: Path, path: Sequence[str]) -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    sys.meta_path.insert(0, _PackageFinder(["ortkit"], path))
    sys.meta_path.append(_PackageFinder(["packaging", "pefile", "ordlookup"], path))
    from ortkit.check.steps import steps

    with (folder / JOURNAL).open("wb", buffering=0) as journal:
        for entry in steps(pickle.loads((folder / REQUEST).read_bytes()), folder):
            journal.write(pickle.dumps(entry, PROTOCOL))
    os._exit(0)  # a provider's destructors can crash or hang


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2:])
