"""The record of a known message, and the notation of its phrases.

A phrase is written as it is printed. `...` skips a little, and braces hold a regular expression over the normalized
text, which has only lower-case letters, digits and dots. Where it matters how a name is spelled, or where it ends,
` ~ ` adds an expression over the text itself, from the phrase's start and with no spaces.
"""

from __future__ import annotations

import functools
import re
from typing import Any, Literal, NamedTuple

from ortkit.logs.text import normalize

_GAP = rb".{0,300}?"
_PART = re.compile(r"\{((?:[^{}]|\{[0-9,]+\})+)\}|(\.\.\.)")

Owner = Literal["anyone", "cudnn", "no other", "onnxruntime", "its import"]
"""Whose line it must be. TensorFlow and PyTorch print the loaders' and CUDA's phrases too.

cuDNN's own messages name nobody, so for those it is enough that onnxruntime is mentioned nearby.
"""
Category = Literal["import", "device", "model", "symptom", "remark", "hint"]
"""What a message is about, causes first. A symptom is a finding only if no cause shows, and a hint never is."""


class LogSignature(NamedTuple):
    category: Category
    code: str
    """The code of its kind of finding. Empty for a hint."""
    message: str
    phrases: tuple[str, ...]
    owner: Owner


class Phrase(NamedTuple):
    """A compiled phrase. `anchor` is its longest literal part."""

    anchor: bytes
    pattern: bytes
    spelling: str


def signatures(category: Category, *rows: tuple[Any, ...], owner: Owner = "anyone") -> list[LogSignature]:
    """Returns a signature for each row, which holds a `FindingKind`, a message and then the phrases."""
    return [LogSignature(category, kind.code, message, tuple(phrases), owner) for kind, message, *phrases in rows]


@functools.cache
def parse_phrase(phrase: str) -> Phrase:
    words, _, spelling = phrase.partition(" ~ ")
    parts = _PART.split(words)
    literals = [normalize(part.encode()) for part in parts[::3]]
    inserts = [expression.encode() if expression else _GAP for expression in parts[1::3]]
    pattern = b"".join(re.escape(literal) + insert for literal, insert in zip(literals, [*inserts, b""]))
    return Phrase(max(literals, key=len), pattern, spelling)
