"""Looks at files and folders that may be missing or out of reach."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable


def names_in(folder: str) -> list[str]:
    """Returns the names in a folder, or none if it can't be listed."""
    try:
        return os.listdir(folder)
    except (OSError, ValueError):
        return []


def head_of(path: str, size: int = 1 << 16) -> str:
    """Returns the first `size` characters of a regular file, or none if it can't be read."""
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(size)
    except OSError:
        return ""


def real_file(path: str) -> str:
    """Returns the file behind a link. Links among its folders are left, which is what makes this quick."""
    return os.path.realpath(path) if os.path.islink(path) else path


def identity(path: str) -> object:
    """Returns a value that is the same for every path to one file or folder, or None if there is none."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    # Some of Windows's network and removable drives number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.abspath(path))


def newest_first(names: Iterable[str]) -> list[str]:
    """Sorts names by the numbers in them, as in `cuda-12.10` and `v12.9`."""
    return sorted(names, key=lambda name: [int(digits) for digits in re.findall("[0-9]+", name)], reverse=True)
