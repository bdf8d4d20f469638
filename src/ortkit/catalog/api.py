"""The names that came to ONNX Runtime's Python package, or left it. `tools/update_api_index.py` writes api.json."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ortkit.catalog import load
from ortkit.util.versions import numbers

_IN_COMPAT = tuple(
    f"onnxruntime.transformers.io_binding_helper.{name}" for name in ("GpuBindingManager", "GpuBinding", "CudaSession")
)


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
    """Returns each dotted name's lifetime, unless every release has it or it came and went with its module."""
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


def other_ways(dotted: str, version: str | None) -> Iterator[str]:
    """Yields the ways to run a script that needs a missing name, short of changing the release."""
    if dotted in _IN_COMPAT:
        yield f"change the import to `from ortkit.compat import {dotted.rpartition('.')[2]}`, for any release"
    tag = f"`git checkout v{version.partition('+')[0]}`" if version else "check out the tag of your release"
    yield f"if the script is from ONNX Runtime's repository, {tag} there"
