"""The names that came to ONNX Runtime's Python package, or left it. `tools/update_api_index.py` writes api.json."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

from ortkit.catalog import load
from ortkit.util.versions import numbers


class Lifetime(NamedTuple):
    added: str | None
    """None if the oldest release that is known has it."""
    removed: str | None

    def covers(self, version: str) -> bool:
        return numbers(self.added) <= numbers(version) and not (
            self.removed and numbers(version) >= numbers(self.removed)
        )

    def __str__(self) -> str:
        return " and ".join(f"{verb} in {release}" for verb, release in zip(self._fields, self) if release)


@functools.cache
def lifetimes() -> Mapping[str, Lifetime]:
    """By full dotted name. A name that every release has is not listed, nor one that came and went with its module."""
    return {
        f"{scope}.{name}": Lifetime(*(release or None for release in span.split("-")))
        for span, scopes in load("api.json")["names"].items()
        for scope, names in scopes.items()
        for name in names.split()
    }


def lifetime_of(dotted: str) -> Lifetime | None:
    while dotted and dotted not in lifetimes():
        dotted = dotted.rpartition(".")[0]
    return lifetimes().get(dotted)
