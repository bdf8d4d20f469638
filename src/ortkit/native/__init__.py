"""Readers of native libraries and of models. They never load one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol


class DamagedBinary(Exception):
    """The loader would reject this file, or crash on it. The message says what is wrong."""


class ForeignBinary(DamagedBinary):
    """A 32-bit or big-endian file, which the loader passes over."""


class Binary(Protocol):
    """What `Elf` and `Pe` have in common."""

    path: str
    machine: str
    soname: str | None
    needed: tuple[str, ...]
    delayed: tuple[str, ...]
    """The libraries that are linked, but loaded only by the first call into them."""

    @property
    def executable_stack(self) -> bool: ...

    @property
    def defined_versions(self) -> frozenset[str]: ...

    @property
    def imports(self) -> Mapping[str, Sequence[str]]: ...

    def required_versions(self, soname: str) -> list[str]: ...

    def defines(self, symbol: str) -> bool: ...

    def section(self, name: str) -> tuple[int, int] | None: ...

    def constants(self) -> tuple[int, int]: ...
