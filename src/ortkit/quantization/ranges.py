"""The result of calibration, and the file that keeps it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ortkit.errors import InputError
from ortkit.models import files
from ortkit.quantization.settings import Method
from ortkit.util.documents import DocumentType
from ortkit.util.files import MIB

Range = tuple[float, float]

_DOCUMENT = DocumentType("ortkit ranges", 1, 256 * MIB, "is not a file made by --save-ranges")
_LARGEST_FLOAT32 = (2 - 2**-23) * 2**127


class Ranges(NamedTuple):
    method: Method
    samples: int
    tensors: Mapping[str, Range | None]
    """Each tensor's range, or None if no scale can serve it, because it holds a mask or an infinity."""


def fingerprint(model_files: Iterable[Path]) -> str:
    """Returns a digest of the bytes of a model and its external data, which no library's release can change."""
    digest = hashlib.sha256()
    for path in model_files:
        with files.opened(path) as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return f"sha256:{digest.hexdigest()}"


def save(ranges: Ranges, path: Path, model: str) -> None:
    method, percentile, bins = ranges.method
    head = {"model": model, "method": method, "percentile": percentile, "bins": bins}
    path.write_bytes(_DOCUMENT.dumps({**head, "samples": ranges.samples, "tensors": ranges.tensors}))


def load(path: Path, model: str) -> Ranges:
    """Returns the saved ranges. Raises `InputError` unless they are for the model with that fingerprint."""
    label = repr(str(path))
    with files.opened(path):  # for its checks, and to turn an OSError into an InputError
        document = _DOCUMENT.load(str(path))
    if document.get("model") != model:
        raise InputError(
            f"{label} has the ranges of another model, or of other weights: calibrate this one with --data"
        )
    try:
        return _decode(document)
    except InputError as error:
        raise InputError(f"{label} is damaged: {error}") from None


def _decode(document: Mapping[str, Any]) -> Ranges:
    method = Method.of(document.get("method", ""), document.get("percentile"), document.get("bins"))
    samples, tensors = document.get("samples"), document.get("tensors")
    if type(samples) is not int or not isinstance(tensors, dict):
        raise InputError("it lacks its tensors or its count of samples")
    return Ranges(method, samples, {name: _range(name, ends) for name, ends in tensors.items()})


def _range(name: str, ends: object) -> Range | None:
    if ends is None:
        return None
    is_pair = isinstance(ends, list) and len(ends) == 2 and all(type(end) in (int, float) for end in ends)
    if isinstance(ends, list) and is_pair and -_LARGEST_FLOAT32 <= ends[0] <= ends[1] <= _LARGEST_FLOAT32:
        return float(ends[0]), float(ends[1])
    raise InputError(f"the range of {name!r} is not two finite numbers, the lowest first")
