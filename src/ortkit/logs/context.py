"""What a refiner reads and returns: the context of a message, and the finding that it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ortkit.catalog.providers import FLAVOURS
from ortkit.logs.lines import LineScanner
from ortkit.logs.phrases import Category, LogSignature
from ortkit.logs.scan import LogMatch
from ortkit.records.problems import FindingKind, Remedy


class LogFinding(NamedTuple):
    """A finding in the making: what one message means, given the rest of its log."""

    category: Category
    kind: FindingKind
    message: str
    quote: str
    notes: tuple[tuple[str, str], ...] = ()
    remedy: Remedy | None = None

    def with_note(self, label: str, note: str) -> LogFinding:
        return self._replace(notes=(*self.notes, (label, note)))


class LogContext:
    """What else was pasted: a list of packages, nvidia-smi, nvcc, names of files."""

    def __init__(self, hints: Sequence[LogMatch], lines: LineScanner) -> None:
        self._hints, self.packages, self.killed = hints, lines.packages, lines.killed
        self.flavours = {name: v for name, v in self.packages.items() if name in FLAVOURS and not v.endswith("+gpu")}

    def hint(self, signature: LogSignature) -> LogMatch | None:
        """Returns the first match of a hint, if the log has any."""
        return next((hint for hint in self._hints if hint.signature is signature), None)

    def values(self, signature: LogSignature, group: str) -> list[str]:
        """Returns what a named group holds in each match of a hint."""
        return [hint.values[group] for hint in self._hints if hint.signature is signature]
