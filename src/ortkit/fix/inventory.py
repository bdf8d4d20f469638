"""What installed distributions own and require."""

from __future__ import annotations

import contextlib
import csv
import email.parser
import os
from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement

from ortkit.collect.packages import canonical
from ortkit.records.packages import Interpreter


def files_of(metadata: str) -> list[str]:
    """The existing files that a `.dist-info` folder holds, or lists in its RECORD."""
    listed: list[str] = []
    record = os.path.join(metadata, "RECORD")
    with contextlib.suppress(OSError, csv.Error), open(record, encoding="utf-8", errors="surrogateescape") as file:
        listed = [row[0] for row in csv.reader(file) if row and "\0" not in row[0]]
    paths = (os.path.normpath(os.path.join(os.path.dirname(metadata), path)) for path in listed)
    return list(dict.fromkeys([*filter(is_file, paths), *files_under(metadata)]))


def root_of(site: str) -> str:
    """A RECORD is only data: nothing further out than the scripts of its site folder is its to claim."""
    return os.path.join(os.path.normpath(os.path.join(site, "../.." if os.name == "nt" else "../../..")), "")


def files_under(folder: str) -> Iterator[str]:
    """A link counts as a file, and is never followed."""
    if is_file(folder):
        yield folder
    elif os.path.isdir(folder):
        for name in sorted(os.listdir(folder)):
            yield from files_under(os.path.join(folder, name))


def is_file(path: str) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def bytecode_of(paths: Iterable[str]) -> Iterator[str]:
    stems: dict[str, set[str]] = {}
    for folder, name in map(os.path.split, paths):
        if name.endswith(".py"):
            stems.setdefault(os.path.join(folder, "__pycache__"), set()).add(name[:-3])
    for cache, wanted in stems.items():
        yield from (path for path in files_under(cache) if os.path.basename(path).split(".")[0] in wanted)


def metadata_text(metadata: str) -> str:
    try:
        with open(os.path.join(metadata, "METADATA"), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def requirements(text: str, interpreter: Interpreter, extras: Iterable[str] = ()) -> Iterator[Requirement]:
    """Those in the text of a METADATA file that apply to `interpreter`, with canonical names and no markers."""
    for line in email.parser.HeaderParser().parsestr(text).get_all("Requires-Dist", []):
        with contextlib.suppress(ValueError, KeyError):
            requirement = Requirement(line)
            marker, requirement.marker, requirement.name = requirement.marker, None, canonical(requirement.name)
            if marker is None or any(marker.evaluate({**interpreter.markers, "extra": e}) for e in ("", *extras)):
                yield requirement
