"""Reads and writes the JSON files that users store, each with a kind and a format that every later release reads."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ortkit.errors import InputError
from ortkit.util.files import read_whole


class DocumentError(InputError):
    """A file's content can't be used. `problem` is the rest of a sentence whose subject is the file."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return f"{self.path!r} {self.problem}"


class WrongKindError(DocumentError):
    """The file is valid JSON, but of another kind."""

    document: Mapping[str, Any]


class NewerFormatError(DocumentError):
    """A later release wrote the file."""


class DocumentType(NamedTuple):
    kind: str
    format: int
    limit: int
    """The size in bytes of the largest file that is read."""
    wrong_kind: str
    """What to say after the path of a file of another kind."""

    def dumps(self, fields: Mapping[str, object], indent: int = 1) -> bytes:
        """Returns the content of a file with these fields."""
        return json.dumps({"kind": self.kind, "format": self.format, **fields}, indent=indent).encode() + b"\n"

    def load(self, path: str) -> dict[str, Any]:
        """Returns a file's fields. Raises `OSError` if it is unreadable or too large, `InputError` for its content."""
        content = read_whole(path, self.limit)
        try:
            value = json.loads(content)  # given bytes, json also reads UTF-16 and byte order marks
        except (ValueError, RecursionError) as error:
            raise DocumentError(path, f"is not whole, valid JSON: {error}") from None
        document = value if isinstance(value, dict) else {}
        if document.get("kind") != self.kind:
            wrong_kind = WrongKindError(path, self.wrong_kind)
            wrong_kind.document = document
            raise wrong_kind
        if (version := document.get("format")) != self.format:
            problem = f"has format {version!r}, and this ortkit reads {self.format}"
            if type(version) is int and version > self.format:
                raise NewerFormatError(path, f"{problem}: upgrade it")
            raise DocumentError(path, f"{problem}: the file is damaged")
        return document
