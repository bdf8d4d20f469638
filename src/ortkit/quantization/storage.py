"""Manages where a run writes: a scratch folder, and results that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ortkit.errors import InputError, OrtkitError
from ortkit.util import signals
from ortkit.util.files import rename_all


@contextlib.contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    folder = None
    try:
        with signals.deferred():
            folder = Path(tempfile.mkdtemp(prefix=".ortkit-" if parent else "ortkit-", dir=parent)).absolute()
        yield folder
    finally:
        if folder:
            with signals.deferred():
                shutil.rmtree(folder, ignore_errors=True)


def data_file(model: Path) -> Path:
    return model.parent / f"{model.name}.data"


def check_destinations(destinations: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Raises `InputError` unless each can be written, and harms neither an input nor another of them."""
    places = [os.path.normcase(os.path.realpath(path)) for path in destinations]
    for path, place in zip(destinations, places):
        if places.count(place) > 1:
            raise InputError(f"{str(path)!r} would be written twice: give each result a name of its own")
        if os.path.exists(path) and not path.is_file():
            raise InputError(f"cannot write {str(path)!r}: it is {'a folder, ' if path.is_dir() else ''}not a file")
    existing = [path for path in destinations if os.path.exists(path)]
    for source in inputs:
        for path in existing:
            if os.path.exists(source) and path.samefile(source):
                raise InputError(f"{str(path)!r} would overwrite the input {str(source)!r}: choose another name")
    for path in destinations:
        try:
            with scratch(path.parent) as trial:
                (trial / path.name).touch()
        except OSError as error:
            reason = error.strerror if os.path.exists(path.parent) else "its folder does not exist"
            raise InputError(f"cannot write {str(path)!r}: {reason}") from None


def publish(files: Sequence[Path], folder: Path) -> None:
    """Moves a file, and any that it refers to, into the folder. It is never seen there with another's companions."""
    try:
        with scratch(folder) as new, scratch(folder) as old:
            for file in files:
                shutil.move(file, new / file.name, shutil.copyfile)
                with open(new / file.name, "r+b") as written:
                    os.fsync(written.fileno())
            names = [file.name for file in files]
            in_the_way = [name for name in names if len(names) > 1 and os.path.lexists(folder / name)]
            moves = [(folder / name, old / name) for name in in_the_way]
            with signals.deferred():
                rename_all(moves + [(new / name, folder / name) for name in reversed(names)])
    except OSError as error:
        raise OrtkitError(f"cannot write {str(folder / files[0].name)!r}: {error.strerror}") from None
