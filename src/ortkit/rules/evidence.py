"""The remedy of a finding, as text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ortkit.records.evidence import damage_rows, row, rows, search_rows, short_listing
from ortkit.records.findings import Finding, Severity
from ortkit.records.plans import Request

__all__ = ["Remedy", "Repairable", "damage_rows", "finding", "row", "rows", "search_rows", "short_listing"]


class Remedy(NamedTuple):
    advice: str
    command: str
    request: Request | None = None
    """What to ask of the solver, if a change to packages is the cure."""


@dataclass(frozen=True)
class Repairable(Finding):
    request: Request = field(default=Request(), repr=False)


def finding(code: str, message: str, evidence: Iterable[str], remedy: Remedy, severity: Severity = "error") -> Finding:
    parts = (code, severity, message, tuple(dict.fromkeys(evidence)), remedy.command, remedy.advice)
    return Finding(*parts) if remedy.request is None else Repairable(*parts, request=remedy.request)
