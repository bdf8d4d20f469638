"""Turns the known messages in a log into findings, most likely cause first."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import get_args

from ortkit.catalog import codes
from ortkit.logs import text
from ortkit.logs.context import LogContext, LogFinding
from ortkit.logs.hints import HINTS
from ortkit.logs.phrases import Category
from ortkit.logs.refine import refined
from ortkit.logs.scan import LogMatch, Scanner
from ortkit.logs.signatures import SIGNATURES
from ortkit.records.evidence import row, rows
from ortkit.records.findings import Finding, Severity
from ortkit.records.problems import Problem, Remedy
from ortkit.remedies import shells
from ortkit.util.text import printable


def explain(blocks: Iterable[bytes]) -> tuple[Finding, ...]:
    """Returns the log's findings, root cause first. Raises `InputError` if it is empty, or is not text."""
    scanner, context = Scanner([*SIGNATURES, *HINTS]), LogContext()
    for chunk in text.chunks(blocks):
        scanner.read(chunk)
        context.read(chunk)
    matches = scanner.matches
    context.hints = [match for match in matches if match.signature.category == "hint"]
    findings = refined([match for match in matches if match.signature.category != "hint"], context)
    # Within a category, in the log's order. But ONNX Runtime goes on from TensorRT to CUDA, whose faults matter more.
    findings.sort(key=lambda found: (get_args(Category).index(found.category), found.kind is codes.TENSORRT_MISSING))
    return tuple(_folded(findings))


def finding_for(match: LogMatch) -> Finding:
    """Returns the finding that a log with only this message would get."""
    return next(_folded(refined([match], LogContext())))


def _folded(findings: list[LogFinding]) -> Iterator[Finding]:
    """Yields one finding for each kind. Consequences, and symptoms beside a cause, become the first one's evidence."""
    kinds = {found.kind for found in findings}
    has_cause = any(found.category in ("import", "device", "model") for found in findings)

    def is_consequence(found: LogFinding) -> bool:
        is_symptom = found.category == "symptom" and (has_cause or found.kind is not findings[0].kind)
        return is_symptom or any(map(found.kind.follows_from, kinds))

    causes = list(itertools.filterfalse(is_consequence, findings)) or findings[:1]
    quoted = {found.quote for found in causes}
    after = [found.quote for found in findings if found.quote not in quoted]
    for number, kind in enumerate(dict.fromkeys(found.kind for found in causes)):
        first, *repeats = (found for found in causes if found.kind is kind)
        evidence = [
            *rows("log", (found.quote for found in (first, *repeats) if found.quote)),
            *(row(*note) for note in first.notes),
            *(rows("then", after) if number == 0 else ()),
        ]
        remedy = first.remedy or Remedy(kind.advice, kind.command)
        severity: Severity = "warning" if first.category == "remark" else "error"
        yield shells.finding(
            Problem(kind, printable(first.message), map(printable, evidence), severity=severity), remedy
        )
