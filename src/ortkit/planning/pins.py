"""The claims of installed packages, such as PyTorch, on the wheels that a plan might change."""

from __future__ import annotations

import re
from typing import NamedTuple

from ortkit.records.facts import Facts
from ortkit.records.packages import Distribution
from ortkit.util.requirements import admits as admits
from ortkit.util.requirements import split as split

_EXACT = re.compile(r"==([0-9]+(?:\.[0-9]+){2,})(?:\.\*)?")
_REPLACEABLE = ("nvidia-cu", "nvidia-nvjitlink", "tensorrt")
"""These require each other, but are changed together."""


class Pin(NamedTuple):
    holder: Distribution
    name: str
    specifier: str

    @property
    def exact(self) -> str | None:
        match = _EXACT.fullmatch(self.specifier)
        return match[1] if match else None

    def __str__(self) -> str:
        return f"{self.holder.label} requires {self.name}{self.specifier}"


def claims(facts: Facts, name: str) -> list[Pin]:
    return [
        Pin(holder, name, specifier)
        for holder in facts.distributions
        if not (holder.flavour or holder.is_placeholder or holder.name.startswith(_REPLACEABLE))
        for required, specifier in map(split, holder.requires)
        if required == name
    ]


def pins(facts: Facts, name: str) -> list[Pin]:
    """The claims that a plan must honour: all but those that the user has overruled already."""
    installed = facts.distribution(name)
    if installed is None and name.startswith("onnxruntime"):
        installed = next((flavour for flavour in facts.flavours if flavour.name != "onnxruntime"), None)
    return [pin for pin in claims(facts, name) if installed is None or admits(pin.specifier, installed.version)]


def objection(facts: Facts, name: str, version: str) -> Pin | None:
    return next((pin for pin in pins(facts, name) if not admits(pin.specifier, version)), None)
