"""Turns the known messages in a log into findings, most likely cause first."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import get_args

from ortkit.catalog.codes import CODES
from ortkit.logs import text
from ortkit.logs.lines import LineScanner
from ortkit.logs.refine import LogContext, LogFinding, refined
from ortkit.logs.scan import Clue, Scanner
from ortkit.logs.signatures import Category
from ortkit.records.findings import Finding, Severity
from ortkit.rules.evidence import Remedy, finding, row, rows
from ortkit.util.text import printable

_STOP_THE_IMPORT = {"windows-import-dll-failed", "system-libc-too-old", "executable-stack", "numpy-abi"}
_FOLLOWS_FROM = {
    "api-missing": {*_STOP_THE_IMPORT, "shadowed-module", "gutted-install", "package-files-mixed"},
    "package-files-mixed": {*_STOP_THE_IMPORT, "cuda-lib-missing", "cudnn-missing"},
    "gutted-install": {"shadowed-module"},
    "not-installed": {"no-wheel-for-platform", "shadowed-module"},
    "cpu-build-active": {"double-install"},
    "cudnn-sublibrary-failed": {"zlibwapi-missing", "mixed-cuda-libs"},
    "cuda-lib-missing": {"cudnn-sublibrary-failed"},
    "driver-too-old": {"no-driver"},
}
"""Beside any of its causes, a code is only evidence. So is every symptom beside an earlier kind."""


def explain(blocks: Iterable[bytes]) -> tuple[Finding, ...]:
    """Returns the log's findings, root cause first. Raises `InputError` if it is empty, or is not text."""
    scanner, lines = Scanner(), LineScanner()
    for chunk in text.chunks(blocks):
        scanner.read(chunk)
        lines.read(chunk)
    clues = scanner.clues
    context = LogContext([clue for clue in clues if clue.signature.category == "hint"], lines)
    findings = refined([clue for clue in clues if clue.signature.category != "hint"], context)
    # Within a kind, in the log's order. But ONNX Runtime goes on from TensorRT to CUDA, whose faults matter more.
    findings.sort(key=lambda found: (get_args(Category).index(found.category), found.code == "tensorrt-missing"))
    return tuple(_folded(findings))


def of_clue(clue: Clue) -> Finding:
    """Returns the finding that a log with only this message would get."""
    return next(_folded(refined([clue], LogContext([], LineScanner()))))


def _folded(findings: list[LogFinding]) -> Iterator[Finding]:
    codes = {found.code for found in findings}
    has_cause = any(found.category in ("import", "device", "model") for found in findings)

    def is_consequence(found: LogFinding) -> bool:
        is_symptom = found.category == "symptom" and (has_cause or found.code != findings[0].code)
        return is_symptom or not codes.isdisjoint(_FOLLOWS_FROM.get(found.code, ()))

    causes = list(itertools.filterfalse(is_consequence, findings)) or findings[:1]
    quoted = {found.quote for found in causes}
    after = [found.quote for found in findings if found.quote not in quoted]
    for number, code in enumerate(dict.fromkeys(found.code for found in causes)):
        first, *repeats = (found for found in causes if found.code == code)
        evidence = [
            *rows("log", (found.quote for found in (first, *repeats) if found.quote)),
            *(row(*note) for note in first.notes),
            *(rows("then", after) if number == 0 else ()),
        ]
        remedy = first.remedy or Remedy(CODES[code].advice, CODES[code].command)
        severity: Severity = "warning" if first.category == "remark" else "error"
        yield finding(code, printable(first.message), map(printable, evidence), remedy, severity)
