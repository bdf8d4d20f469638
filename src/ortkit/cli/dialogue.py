"""Talking with the user during a repair. Under `--json`, standard output is kept for the document."""

from __future__ import annotations

import argparse
import sys

from ortkit.cli import plan_report
from ortkit.errors import InputError


class Dialogue:
    def __init__(self, options: argparse.Namespace) -> None:
        self.stream = sys.stderr if options.json else sys.stdout
        self._agrees: bool = options.yes

    def say(self, *lines: str) -> None:
        print(plan_report.text(lines), file=self.stream, flush=True)

    def agrees(self, question: str) -> bool:
        if self._agrees:
            return True
        if not (sys.stdin and sys.stdin.isatty()):
            raise InputError("nothing was changed: there is no terminal to ask on, so add --yes to go ahead")
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")
