"""Lists what installed distributions own and require."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator

from packaging.requirements import Requirement

from ortkit.collect import wheel_record
from ortkit.records.packages import Interpreter
from ortkit.util.requirements import canonical, declared_in, holds


def files_of(metadata: str) -> list[str]:
    """Returns the existing files that a `.dist-info` folder holds, or lists in its RECORD."""
    paths = (os.path.normpath(os.path.join(os.path.dirname(metadata), path)) for path in wheel_record.paths(metadata))
    return list(dict.fromkeys([*filter(is_file, paths), *files_under(metadata)]))


def root_of(site: str) -> str:
    """Returns the folder beyond which no RECORD in `site` may claim a file: the one that holds its scripts' folder."""
    return os.path.join(os.path.normpath(os.path.join(site, "../.." if os.name == "nt" else "../../..")), "")


def files_under(folder: str) -> Iterator[str]:
    """Yields the files in a tree. A link counts as a file, and is never followed."""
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


def requirements(text: str, interpreter: Interpreter, extras: Collection[str] = ()) -> Iterator[Requirement]:
    """Yields the requirements in a METADATA text that apply to `interpreter`, with canonical names and no markers."""
    for line, marker in declared_in(text):
        if holds(marker, interpreter.markers, extras):
            with contextlib.suppress(ValueError):
                requirement = Requirement(line)
                requirement.name = canonical(requirement.name)
                yield requirement
