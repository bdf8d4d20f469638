"""Writes the lines for pyproject.toml that keep a project's next sync from undoing a repair."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ortkit.fix.generated_wheels import GeneratedWheel
from ortkit.fix.support_files import SupportFiles
from ortkit.records import steps
from ortkit.records.facts import Facts
from ortkit.records.packages import Interpreter
from ortkit.records.plans import Plan, Wheel
from ortkit.remedies import shells
from ortkit.util.files import MIB, read_whole

_LARGEST_PYPROJECT = 16 * MIB
_FEED_NAME, _WHEELS = "onnxruntime-feed", "wheels"
_SYNCS = {
    # A sync that drops the CPU wheel takes the GPU build's files with it.
    "uv": ("uv sync --reinstall-package onnxruntime-gpu",),
    "poetry": ("poetry lock", "poetry install"),
}


class Project(NamedTuple):
    tool: str
    folder: Path
    text: str

    @property
    def is_updated(self) -> bool:
        return "ortkit_preload-" in self.text


def find(interpreter: Interpreter) -> Project | None:
    """Returns the project that holds the environment or, if that is kept elsewhere, the working folder's."""
    prefix, working = Path(interpreter.prefix), Path(interpreter.folder)
    is_kept_elsewhere = prefix.parent.name == "virtualenvs" or os.environ.get("UV_PROJECT_ENVIRONMENT")
    for folder in (prefix.parent, *((working, *working.parents) if is_kept_elsewhere else ())):
        try:
            text = read_whole(folder / "pyproject.toml", _LARGEST_PYPROJECT).decode(errors="replace")
        except OSError:
            continue
        if os.path.exists(folder / "poetry.lock") or "[tool.poetry" in text:
            return Project("poetry", folder, text)
        if os.path.exists(folder / "uv.lock") or "[tool.uv" in text or interpreter.made_by_uv:
            return Project("uv", folder, text)
    return None


def advice(facts: Facts, project: Project, plan: Plan, support: SupportFiles) -> Iterator[str]:
    """Yields what to add and run. Markers tie the wheels to this system and Python, so that others still resolve."""
    wheels, markers = (*plan.install, *plan.keep), facts.interpreter.markers
    here = {name: markers[name] for name in ("sys_platform", "python_version")}
    local = [wheel for wheel in support.wheels if project.tool == "poetry" or wheel is support.hook]
    if project.tool == "uv":
        lines = for_uv(wheels, local, here)
    else:
        lines = _for_poetry(wheels, local, here, bool(re.search(r"(?m)^\s*dependencies\s*=", project.text)))
    yield f"The next `{project.tool} sync` would undo this. For it to last, add to {project.folder / 'pyproject.toml'}:"
    yield from ("", *(f"  {line}".rstrip() for line in lines), "", "Then run:")
    folder, files = str(project.folder / _WHEELS), list(map(support.wheel_path, local))
    yield from shells.shown(facts, steps.CopyInto(folder, files), *_SYNCS[project.tool])


def for_uv(wheels: Sequence[Wheel], local: Sequence[GeneratedWheel], only_where: dict[str, str]) -> Iterator[str]:
    elsewhere = " or ".join(f"{name} != '{value}'" for name, value in only_where.items()) or "sys_platform == 'never'"
    yield from _dependencies(wheels, local, only_where)
    yield from ("", "[tool.uv]", "# Other packages require the CPU wheel, which would overwrite the GPU build.")
    yield f"override-dependencies = [{_string(f'onnxruntime; {elsewhere}')}]"
    sources = [f"{wheel.name} = {{ index = {_string(_FEED_NAME)} }}" for wheel in wheels if wheel.feed]
    sources += [_table(wheel.name, path=_path(wheel)) for wheel in local]
    if sources:
        yield from ("", "[tool.uv.sources]", *sources)
    yield from _feeds(wheels, "[[tool.uv.index]]", "explicit = true")


def _for_poetry(
    wheels: Sequence[Wheel], local: Sequence[GeneratedWheel], only_where: dict[str, str], has_project_table: bool
) -> Iterator[str]:
    """Yields poetry's tables. Beside a `[project]` table's dependencies, its own only add details to those."""
    markers = _marker(only_where)
    if has_project_table:
        yield from (*_dependencies(wheels, local, only_where), "")
    yield "[tool.poetry.dependencies]"
    for wheel in wheels:
        source = {"source": _FEED_NAME} if wheel.feed else {}
        if source or not has_project_table:
            yield _table(
                wheel.name, version=wheel.requirement.removeprefix(wheel.name) or "*", markers=markers, **source
            )
    yield from (_table(wheel.name, path=_path(wheel), markers=markers) for wheel in local)
    yield from _feeds(wheels, "[[tool.poetry.source]]", 'priority = "explicit"')


def _dependencies(
    wheels: Sequence[Wheel], local: Sequence[GeneratedWheel], only_where: dict[str, str]
) -> Iterator[str]:
    suffix = f"; {_marker(only_where)}" if only_where else ""
    lines = (*(wheel.requirement for wheel in wheels), *(wheel.name for wheel in local))
    yield from ("[project]", "dependencies = [", *(f"    {_string(line + suffix)}," for line in lines), "]")


def _feeds(wheels: Iterable[Wheel], table: str, only_when_named: str) -> Iterator[str]:
    for wheel in wheels:
        if wheel.feed:
            yield from ("", table, f"name = {_string(_FEED_NAME)}", f"url = {_string(wheel.feed)}", only_when_named)


def _marker(values: dict[str, str]) -> str:
    return " and ".join(f"{name} == '{value}'" for name, value in values.items())


def _path(wheel: GeneratedWheel) -> str:
    return f"{_WHEELS}/{wheel.filename}"


def _table(name: str, **fields: str) -> str:
    return f"{name} = {{ {', '.join(f'{key} = {_string(value)}' for key, value in fields.items())} }}"


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # TOML's escapes are JSON's
