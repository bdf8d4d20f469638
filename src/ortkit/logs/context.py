"""What a refiner reads and returns: the context of a message, and the finding that it stands for."""

from __future__ import annotations

import re
from typing import NamedTuple

from ortkit.catalog.providers import FLAVOURS
from ortkit.logs.phrases import Category, LogSignature
from ortkit.logs.scan import LogMatch
from ortkit.logs.text import Chunk
from ortkit.records.problems import FindingKind, Remedy

_FLAVOURS = "|".join(sorted(FLAVOURS)).replace("-", "[-_]").encode()
_NAMES = _FLAVOURS + rb"|onnxruntime[\w-]{0,20}?|nvidia[-_][\w-]{1,40}?|torch|numpy|optimum"
_VERSION = rb"[0-9]{1,4}\.[\w.+]{1,30}"
_IN_A_LIST = rb"(" + _NAMES + rb")(?:==|[ \t|]{1,80})(" + _VERSION + rb")(?![\w.+]* ?;)"  # no marker
_LISTED = re.compile(rb"\n {0,8}([+-]?) ?(?:" + _IN_A_LIST + rb"|(Successfully \w+ [^\n]{1,4000}))")
_REPORTED = re.compile(rb" (" + _NAMES + rb")-(" + _VERSION + rb")")
_KILL_REPORT = re.compile(
    rb"(?i)^\W*killed\W*(?:[0-9]|python.*)?$|\b(?:zsh|bash|sh): .*killed|[0-9]\]?\+? +killed "
    rb"|OOMKilled|killed process [0-9]"
    rb"|signal.{0,12}SIGKILL|<Signals.SIGKILL|(?:exit|return|exited with) ?(?:code|status)\W{0,3}137|exited \(137\)"
)
_MOST_PACKAGES, _MOST_TRIES, _LINE = 200, 60, 300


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

    def __init__(self) -> None:
        self.hints: list[LogMatch] = []
        self.packages: dict[str, str] = {}
        self.killed: str | None = None
        """The line that reports a killed process."""

    @property
    def flavours(self) -> dict[str, str]:
        return {name: v for name, v in self.packages.items() if name in FLAVOURS and not v.endswith("+gpu")}

    def read(self, chunk: Chunk) -> None:
        """Notes what only whole lines can tell: the packages in a list, and the report of a killed process."""
        for sign, *listed, report in _LISTED.findall(chunk.cleaned):
            for name, version in _REPORTED.findall(report) if report else [listed]:
                key = name.decode().lower().replace("_", "-")
                if report.startswith(b"Successfully uninstalled") or sign == b"-":  # the latter is uv's way
                    self.packages.pop(key, None)
                elif len(self.packages) < _MOST_PACKAGES:
                    self.packages[key] = version.decode()
        self.killed = self.killed or _kill_report(chunk.cleaned)

    def hint(self, signature: LogSignature) -> LogMatch | None:
        """Returns the first match of a hint, if the log has any."""
        return next((hint for hint in self.hints if hint.signature is signature), None)

    def values(self, signature: LogSignature, group: str) -> list[str]:
        """Returns what a named group holds in each match of a hint."""
        return [hint.values[group] for hint in self.hints if hint.signature is signature]


def _kill_report(text: bytes) -> str | None:
    """Returns a line that reports a killed process. Plain searches from the end narrow down the lines to try."""
    for word in (b"illed", b"SIGKILL", b"137"):
        end = len(text)
        for _ in range(_MOST_TRIES):
            if (end := text.rfind(word, 0, end)) < 0:
                break
            before = text[max(end - _LINE, 0) : end].rpartition(b"\n")[2]
            line = (before + text[end : end + _LINE].partition(b"\n")[0]).strip()
            if _KILL_REPORT.search(line):
                return line.decode(errors="replace")
    return None
