"""Follows the requirements of downloaded wheels.

The installer is always told `--no-deps`: left to resolve, it could replace a wheel that the plan keeps, or take
the default index's build of ONNX Runtime for the feed's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from packaging.requirements import Requirement

from ortkit.collect.packages import DistInfo, listed_in, read_metadata
from ortkit.fix import InstallError, inventory
from ortkit.records.packages import Interpreter
from ortkit.records.plans import Plan, Wheel
from ortkit.util.requirements import admits

Fetch = Callable[[Sequence[Requirement]], Mapping[str, str]]
"""Downloads wheels, and returns the METADATA of all that are there by now, by name."""


class KeptPackages:
    """The installed packages that a plan leaves in place."""

    def __init__(self, interpreter: Interpreter, plan: Plan) -> None:
        self._interpreter = interpreter
        gone = {found.metadata for found in plan.remove}
        replaced = {wheel.name for wheel in plan.install}
        self._staying: dict[str, DistInfo] = {}
        for listed in listed_in(path for path in interpreter.path if path != interpreter.folder):
            if listed.metadata not in gone and listed.name not in replaced:
                self._staying.setdefault(listed.name, listed)

    def satisfying(self, requirement: Requirement) -> DistInfo | None:
        present = self._staying.get(requirement.name)
        return present if present and admits(str(requirement.specifier), present.version) else None

    def narrowed(self, requirement: Requirement) -> Requirement:
        """Returns the requirement with the bounds that the kept packages set on the same name."""
        narrow = Requirement(str(requirement))
        for listed in self._staying.values():
            text = read_metadata(listed.metadata)
            if requirement.name in text.lower().replace("_", "-"):
                for other in inventory.requirements(text, self._interpreter):
                    if other.name == requirement.name:
                        narrow.specifier &= other.specifier
        return narrow


def fetch_with_dependencies(
    wheels: Iterable[Wheel],
    interpreter: Interpreter,
    kept: KeptPackages,
    fetch: Fetch,
    resolve: Callable[[Requirement], Requirement | None],
) -> None:
    """Fetches wheels and all that they require. `resolve` returns what to fetch for a dependency, if anything."""
    wanted = [
        Requirement(wheel.requirement) if wheel.is_exact else kept.narrowed(Requirement(wheel.requirement))
        for wheel in wheels
    ]
    while wanted:
        fetched = fetch(wanted)
        if lost := [requirement.name for requirement in wanted if requirement.name not in fetched]:
            raise InstallError(f"the installer reported success, but did not deliver {lost[0]}")
        needs = [
            need
            for parent in wanted
            for need in inventory.requirements(fetched[parent.name], interpreter, parent.extras)
            if need.name not in fetched
        ]
        merged: dict[str, Requirement] = {}
        for need in needs:
            merged.setdefault(need.name, need).specifier &= need.specifier
        wanted = list(filter(None, map(resolve, merged.values())))
