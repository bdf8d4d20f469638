"""Dotted numbers as drivers, libraries and wheels write them."""

from __future__ import annotations

import re

_DOTTED = re.compile(r"[0-9]{1,9}(?:\.[0-9]{1,9})*")


def numbers(text: str | None) -> tuple[int, ...]:
    """Returns a version's leading numbers, for comparing: `1.23.2+gpu` gives (1, 23, 2), and no version gives ()."""
    match = _DOTTED.match(text or "")
    return tuple(map(int, match[0].split("."))) if match else ()


def major(text: str | None) -> int | None:
    return next(iter(numbers(text)), None)
