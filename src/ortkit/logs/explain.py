"""From the clues in a log to findings, most likely cause first."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import get_args

from ortkit.catalog.codes import CODES
from ortkit.logs import text
from ortkit.logs.lines import Lines
from ortkit.logs.refine import Reading, Surroundings, sharpened
from ortkit.logs.scan import Clue, Scanner
from ortkit.logs.signatures import Kind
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
    """Raises `InputError` for a log that is empty, or is not text."""
    scanner, lines = Scanner(), Lines()
    for piece in text.pieces(blocks):
        scanner.read(piece)
        lines.read(piece)
    clues = scanner.clues
    around = Surroundings([clue for clue in clues if clue.signature.kind == "hint"], lines)
    readings = sharpened([clue for clue in clues if clue.signature.kind != "hint"], around)
    # Within a kind, in the log's order. But ONNX Runtime goes on from TensorRT to CUDA, whose faults matter more.
    readings.sort(key=lambda reading: (get_args(Kind).index(reading.kind), reading.code == "tensorrt-missing"))
    return tuple(_folded(readings))


def of_clue(clue: Clue) -> Finding:
    """The finding that a log with only this message would get."""
    return next(_folded(sharpened([clue], Surroundings([], Lines()))))


def _folded(readings: list[Reading]) -> Iterator[Finding]:
    codes = {reading.code for reading in readings}
    has_cause = any(reading.kind in ("import", "device", "model") for reading in readings)

    def is_consequence(reading: Reading) -> bool:
        is_symptom = reading.kind == "symptom" and (has_cause or reading.code != readings[0].code)
        return is_symptom or not codes.isdisjoint(_FOLLOWS_FROM.get(reading.code, ()))

    causes = list(itertools.filterfalse(is_consequence, readings)) or readings[:1]
    quoted = {reading.quote for reading in causes}
    after = [reading.quote for reading in readings if reading.quote not in quoted]
    for number, code in enumerate(dict.fromkeys(reading.code for reading in causes)):
        first, *repeats = (reading for reading in causes if reading.code == code)
        evidence = [
            *rows("log", (reading.quote for reading in (first, *repeats) if reading.quote)),
            *(row(*note) for note in first.notes),
            *(rows("then", after) if number == 0 else ()),
        ]
        remedy = first.remedy or Remedy(CODES[code].advice, CODES[code].command)
        severity: Severity = "warning" if first.kind == "remark" else "error"
        yield finding(code, printable(first.message), map(printable, evidence), remedy, severity)
