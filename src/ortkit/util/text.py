"""Decodes, escapes and lays out text."""

import re
from collections.abc import Iterable, Sequence

# From a few characters of ASCII in UTF-16 to the end of that line.
_WIDE_LINE = rb"(?s)((?:[\x01-\x7f]\0){2}(?:..)*?(?:\n\0|\Z))"


def decoded(output: bytes) -> str:
    """Returns a process's output as text. On Windows, ONNX Runtime writes lines of UTF-16 in between the others."""
    parts = re.split(_WIDE_LINE, output) if b"\0" in output else [output]
    texts = (part.decode("utf-16-le" if number % 2 else "utf-8", "replace") for number, part in enumerate(parts))
    return "".join(texts).replace("\0", "").replace("\r\n", "\n")


def printable(text: str) -> str:
    """Returns text from paths, packages or logs with nothing left in it that could drive a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def listing(items: Iterable[object]) -> str:
    """Returns the distinct items as in "a, b and c"."""
    texts = [str(item) for item in dict.fromkeys(items)]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def aligned(rows: Iterable[Sequence[str]]) -> list[str]:
    table = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*table)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
