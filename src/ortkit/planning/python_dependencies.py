"""Chooses the Python packages, such as NumPy, that a plan has to change with ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ortkit.planning import Obstacle, pins, queries
from ortkit.records.facts import Facts
from ortkit.records.plans import Plan, Request, Wheel
from ortkit.util.requirements import admits, split

_LAST_NUMPY_1 = {"3.8": "1.24.4", **dict.fromkeys(["3.9", "3.10", "3.11", "3.12"], "1.26.4")}
_NUMPY_MEGABYTES = 18


def for_build(facts: Facts, supports_numpy_2: bool | None, requires: Sequence[str] | None) -> Iterator[Wheel]:
    """Yields the NumPy and protobuf that a build needs. Raises `Obstacle` if another package stands against them.

    `requires` are the requirements of a build that is to be installed, and None for one that stays.
    """
    yield from numpy_for(facts, supports_numpy_2, is_brought_along=requires is not None)
    for name, specifier in map(split, requires or ()):
        present = facts.distribution(name)
        if name == "protobuf" and present and not admits(specifier, present.version):
            oldest = specifier.lstrip(">=")
            _check_replaceable(facts, name, oldest, f"needs protobuf {oldest} or later")
            yield Wheel(name, oldest, operator=">=")


def numpy_for(facts: Facts, supports_numpy_2: bool | None, is_brought_along: bool) -> Iterator[Wheel]:
    is_missing = facts.interpreter.module("numpy") is None
    if supports_numpy_2 is False and (is_missing or queries.has_numpy_2(facts)):
        version = _LAST_NUMPY_1.get(facts.interpreter.python_tag)
        if version is None:
            raise Obstacle(f"needs NumPy 1, which has no wheel for Python {facts.interpreter.version}")
        _check_replaceable(facts, "numpy", version, "needs NumPy 1")
        yield Wheel("numpy", version, megabytes=_NUMPY_MEGABYTES)
    elif is_missing and not is_brought_along:
        yield Wheel("numpy", megabytes=_NUMPY_MEGABYTES)


def kept(facts: Facts, supports_numpy_2: bool | None) -> Iterator[Wheel]:
    """Yields the installed NumPy 1, if the build relies on that."""
    numpy = queries.imported(facts, "numpy")
    if numpy and supports_numpy_2 is False and not queries.has_numpy_2(facts):
        yield Wheel(numpy.name, numpy.version)


def with_reinstalls(facts: Facts, request: Request, plan: Plan) -> Plan:
    """Adds the damaged packages that the plan has not dealt with on other grounds."""
    gutted = [wheel.name for wheel in plan.install if wheel.name == "numpy" and not facts.interpreter.module("numpy")]
    imported = {found.name: found for found in reversed(facts.distributions)}
    arriving, leaving = {wheel.name for wheel in plan.install}, set(plan.remove)
    names = dict.fromkeys([*request.reinstall, *gutted])
    damaged = [imported[name] for name in names if name in imported and imported[name] not in leaving]
    again = [Wheel(found.name, found.version) for found in damaged if found.name not in arriving]
    remove = queries.in_the_way(facts, damaged, plan.location)
    return plan._replace(install=(*plan.install, *again), remove=(*plan.remove, *remove))


def _check_replaceable(facts: Facts, name: str, version: str, need: str) -> None:
    present = facts.distribution(name)
    if present and present.installer == "conda":
        raise Obstacle(f"{need}, but {present.label} is conda's")
    if pin := pins.objection(facts, name, version):
        raise Obstacle(f"{need}, but {pin}")
