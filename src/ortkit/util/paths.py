"""Paths of the machine under diagnosis, which may run another system than this one. A path's shape tells which."""

from __future__ import annotations

import ntpath
import posixpath


def is_windows(path: str) -> bool:
    return path[1:3] in (":\\", ":/") or path.startswith("\\\\")


def join(folder: str, *names: str) -> str:
    """Returns the normalised path, so `names` may use forward slashes on any system."""
    if is_windows(folder):
        return ntpath.normpath(ntpath.join(folder, *names))
    return posixpath.normpath(posixpath.join(folder, *names))


def folder_of(path: str) -> str:
    return ntpath.dirname(path) if is_windows(path) else posixpath.dirname(path)


def name_of(path: str) -> str:
    return ntpath.basename(path) if is_windows(path) else posixpath.basename(path)


def within(folder: str, path: str) -> str | None:
    """Returns the rest of a path below `folder`, with forward slashes; or None if it is elsewhere."""
    if is_windows(path):
        folder, path = folder.replace("\\", "/"), path.replace("\\", "/")
    return path[len(folder) + 1 :] if path.startswith(f"{folder}/") else None


def same(one: str, other: str) -> bool:
    return ntpath.normcase(one) == ntpath.normcase(other) if is_windows(one) else one == other
