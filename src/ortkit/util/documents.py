"""What the JSON files that users store have in common: a kind, and a format that every later release reads."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ortkit.errors import InputError


def parse(content: bytes, path: str) -> dict[str, Any]:
    """Empty for JSON that is no object. Given bytes, json also reads UTF-16 and byte order marks."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path!r} is not whole, valid JSON: {error}") from None
    return document if isinstance(document, dict) else {}


def check_format(document: Mapping[str, Any], path: str, known: int) -> None:
    if (version := document.get("format")) != known:
        advice = "upgrade it" if type(version) is int and version > known else "the file is damaged"
        raise InputError(f"{path!r} has format {version!r}, and this ortkit reads {known}: {advice}")
