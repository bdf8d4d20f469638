"""Facts in a file, for `--save` and `--from`."""

from __future__ import annotations

import contextlib
import json
import os

from ortkit.errors import InputError
from ortkit.records.codec import decode, encode
from ortkit.records.facts import Facts
from ortkit.util import documents

_KIND, _FORMAT = "ortkit facts", 1
_LARGEST_FILE = 64 << 20


def save(facts: Facts, path: str) -> None:
    """A file that is there already stays as it was if the new one can't be written whole."""
    text = json.dumps({"kind": _KIND, "format": _FORMAT, "facts": encode(facts)}, indent=1) + "\n"
    is_stream = os.path.exists(path) and not os.path.isfile(path)
    destination = os.path.realpath(path)
    draft = path if is_stream else f"{destination}.{os.getpid()}.part"
    try:
        with open(draft, "w" if is_stream else "x", encoding="ascii") as file:
            file.write(text)
        if not is_stream:
            os.replace(draft, destination)
    except OSError as error:
        raise InputError(f"cannot write {path!r}: {error.strerror}") from None
    finally:
        if not is_stream:
            with contextlib.suppress(OSError):
                os.remove(draft)


def load(path: str) -> Facts:
    try:
        with open(path, "rb") as file:
            document = documents.parse(file.read(_LARGEST_FILE), path)
    except OSError as error:
        raise InputError(f"cannot read {path!r}: {error.strerror}") from None
    if document.get("kind") != _KIND:
        is_report = "verdict" in document
        raise InputError(f"{path!r} {'is a --json report, not' if is_report else 'is not'} a file made by --save")
    documents.check_format(document, path, _FORMAT)
    try:
        return decode(Facts, document.get("facts"))
    except ValueError as error:
        raise InputError(f"{path!r} is damaged: {error}") from None
