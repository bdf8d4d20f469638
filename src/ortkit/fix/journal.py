"""The record of one repair, from which it can be undone at any point, with no network.

    .ortkit-fix/3/journal.json   written before the first file moves
    .ortkit-fix/3/saved/17       the file that was at `displaced[17]`
    .ortkit-fix/3/done           written after the last file has moved

Files only ever move by renaming, so none is written into, and each step of a roll-back can be repeated.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ortkit.collect.repairs import STORE
from ortkit.errors import InputError
from ortkit.fix import inventory
from ortkit.records.codec import decode, encode

_KIND, _FORMAT = "ortkit repair", 1
_PART = ".ortkit-part"


class Change(NamedTuple):
    """Paths are relative to the site folder."""

    date: str
    displaced: tuple[str, ...]
    placed: tuple[str, ...]
    empty_folders: tuple[str, ...]
    """Those that were there, and empty, before files were placed in them."""
    before: tuple[str, ...]
    """The metadata folders of all distributions in the site folder."""
    after: tuple[str, ...]
    settings: str = ""
    """The text that was written to pip.conf, if any."""


class Journal:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.site = os.path.dirname(os.path.dirname(folder))
        self.scratch = os.path.join(folder, "new")  # short, since Windows limits a path to 260 characters

    @classmethod
    def next(cls, site: str) -> Journal:
        last = cls.latest([site])
        return cls(os.path.join(site, STORE, str(int(os.path.basename(last.folder)) + 1 if last else 1)))

    @classmethod
    def latest(cls, sites: Iterable[str | None]) -> Journal | None:
        found = []
        for store in (os.path.join(site, STORE) for site in sites if site):
            with contextlib.suppress(OSError, ValueError):
                found.append(os.path.join(store, max(filter(str.isdecimal, os.listdir(store)), key=int)))
        return cls(max(found, key=os.path.getmtime)) if found else None

    @property
    def is_done(self) -> bool:
        return os.path.exists(os.path.join(self.folder, "done"))

    def change(self) -> Change | None:
        """None if the repair ended before it changed anything."""
        path = os.path.join(self.folder, "journal.json")
        try:
            with open(path, "rb") as file:
                document = json.load(file)
            if document["kind"] == _KIND and document["format"] > _FORMAT:
                raise InputError(f"{path!r} was written by a newer ortkit: upgrade to use it")
            return decode(Change, document["change"])
        except (FileNotFoundError, NotADirectoryError):
            if not os.path.exists(os.path.join(self.folder, "saved")):
                return None
            raise InputError(f"{path!r} is missing, so the files saved beside it can't be put back") from None
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{path!r} is damaged ({error}); delete its folder to go on without it") from None

    def absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.site, path))

    def apply(self, change: Change, sources: Mapping[str, str]) -> None:
        """`sources` has the staged file for each placed path."""
        document = {"kind": _KIND, "format": _FORMAT, "change": encode(change)}
        write_whole(os.path.join(self.folder, "journal.json"), json.dumps(document, indent=1).encode())
        os.mkdir(os.path.join(self.folder, "saved"))
        for number, path in enumerate(change.displaced):
            _move(self.absolute(path), self._saved(number))
        self._prune(map(self.absolute, change.displaced), ())
        for path in change.placed:
            _move(sources[path], self.absolute(path))
        shutil.rmtree(self.scratch, ignore_errors=True)
        write_whole(os.path.join(self.folder, "done"), b"")

    def roll_back(self, change: Change, spare: Collection[str] = (), also_delete: Collection[str] = ()) -> None:
        """Both arguments hold absolute paths."""
        with contextlib.suppress(FileNotFoundError):
            os.remove(os.path.join(self.folder, "done"))
        shutil.rmtree(self.scratch, ignore_errors=True)  # on a full disk, this makes room for folders
        displaced, placed = [list(map(self.absolute, paths)) for paths in (change.displaced, change.placed)]
        # A path that was displaced is only ever replaced: until its file has been saved, it holds the original.
        stays = set(map(os.path.normcase, (*displaced, *spare)))
        ours = [*also_delete, *reversed(placed)]
        deleted = [path for path in (*inventory.bytecode_of(ours), *ours) if os.path.normcase(path) not in stays]
        for path in deleted:
            for leftover in (path, path + _PART):
                if inventory.is_file(leftover):
                    os.remove(leftover)
        self._prune(deleted, [*map(self.absolute, change.empty_folders)])
        for number, path in reversed(list(enumerate(displaced))):
            if path not in spare and os.path.lexists(self._saved(number)):
                _move(self._saved(number), path)

    def discard(self) -> None:
        """The journal goes after the saved files, so that a kill in between leaves nothing that can't be read."""
        shutil.rmtree(os.path.join(self.folder, "saved"), ignore_errors=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.rmdir(os.path.dirname(self.folder))

    def _saved(self, number: int) -> str:
        return os.path.join(self.folder, "saved", str(number))

    def _prune(self, gone: Iterable[str], kept: Collection[str]) -> None:
        """An empty folder left behind would still import, as a namespace package."""
        for folder in sorted(set(map(os.path.dirname, gone)), key=len, reverse=True):
            while folder not in kept and folder != self.site:
                try:
                    os.rmdir(folder)
                except FileNotFoundError:
                    pass
                except OSError:
                    break
                folder = os.path.dirname(folder)


def write_whole(path: str, content: bytes, mode_of: str | None = None) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path + _PART, "wb") as file:
        if mode_of and os.path.exists(mode_of):
            shutil.copymode(mode_of, file.name)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(path + _PART, path)


def _move(source: str, destination: str) -> None:
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    try:
        os.replace(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        try:
            shutil.copyfile(source, destination + _PART, follow_symlinks=False)
            shutil.copystat(source, destination + _PART, follow_symlinks=False)
            os.replace(destination + _PART, destination)
        finally:
            with contextlib.suppress(OSError):
                os.remove(destination + _PART)
        os.remove(source)
