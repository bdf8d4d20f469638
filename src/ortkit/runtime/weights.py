"""The weights of a session that are not in its model's file, and so would not travel with that."""

from __future__ import annotations

import os
from typing import Any

import numpy

from ortkit.onnx_file.graph import Model
from ortkit.onnx_file.protobuf import Malformed, Message
from ortkit.util.digests import sha256_of


def structure_of(content: bytes) -> Model | None:
    """None for the ORT format, which keeps no weights outside."""
    try:
        return None if content[4:8] == b"ORTM" else Model.of(Message(content, 0, len(content)))
    except Malformed:
        return None


def replaced_by_options(ort: Any, session: Any, model: Model) -> list[str]:
    """`add_initializer` can't be read back, but it refuses a name twice, and each look at the options is a copy."""
    options, value = session._sess.session_options, ort.OrtValue.ortvalue_from_numpy(numpy.zeros(1, "float32"))

    def is_taken(name: str) -> bool:
        try:
            options.add_initializer(name, value)
        except RuntimeError as error:
            return "already" in str(error)
        return False

    return list(filter(is_taken, model.graph.initializers))


def digest_of(folder: str, location: str) -> str | None:
    """That of a file of external data, or None if it can't be read."""
    try:
        return sha256_of(os.path.join(folder, location))
    except (OSError, ValueError):
        return None
