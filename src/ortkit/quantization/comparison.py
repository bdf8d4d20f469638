"""Measures the quantized model against the float one, a sample at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy
import onnxruntime

from ortkit.errors import InputError, OrtkitError
from ortkit.models import agreement
from ortkit.models.read import message_of
from ortkit.quantization.report import OutputError
from ortkit.quantization.samples import Sample
from ortkit.quantization.sessions import Sessions, out_of_memory, run
from ortkit.runtime.session import Session

_BLOCK = 1 << 13
"""The elements measured at a time. That takes ten times their memory, and BLAS starts threads for more."""


def compare(
    original: Any, quantized: Path, samples: Iterable[Sample], sessions: Sessions, device: str
) -> tuple[int, dict[str, OutputError]]:
    """Returns the number of samples, and each output's error. Raises `OrtkitError` if the quantized model fails.

    Both run on the CPU, whose kernels compute with integers, unless the float model runs only on `device`.
    """
    try:
        reference = sessions.open(original, "cpu")
    except InputError:
        if device == "cpu":
            raise
        reference = sessions.open(original, device)
    try:
        session = Session(str(quantized), sessions.options("ENABLE_ALL"), device=reference.device)
    except Exception as error:
        raise out_of_memory(error) or _unusable(message_of(error)) from error
    totals, count = {value.name: _ErrorSum() for value in original.graph.output}, 0
    for sample in samples:
        expected = run(reference, list(totals), sample)
        try:
            results = run(session, list(totals), sample)
        except InputError as error:
            raise _unusable(str(error)) from None
        for total in totals.values():
            total.add(results.pop(0), expected.pop(0))
        count += 1
    return count, {name: total.error() for name, total in totals.items() if count}


def _unusable(reason: str) -> OrtkitError:
    return OrtkitError(
        f"ONNX Runtime {onnxruntime.__version__} can't run what its quantizer made, so nothing was written ({reason})."
        " Try --preprocess, other types, or fewer --op-types"
    )


class _ErrorSum:
    def __init__(self) -> None:
        self._distance = self._size = self._largest = self._differing = 0.0
        self._elements, self._has_floats = 0, False

    def add(self, result: Any, reference: Any) -> None:
        ours, theirs = list(agreement.arrays_in(result)), list(agreement.arrays_in(reference))
        self._has_floats |= any(array.dtype.kind == "f" for array in theirs)
        self._elements += sum(array.size for array in theirs)
        if [array.shape for array in ours] != [array.shape for array in theirs]:
            self._distance = self._largest = math.inf
            self._differing += sum(array.size for array in theirs)
            return
        for left, right in zip(map(numpy.ravel, ours), map(numpy.ravel, theirs)):
            for start in range(0, right.size, _BLOCK):
                self._add_block(left[start : start + _BLOCK], right[start : start + _BLOCK])

    def error(self) -> OutputError:
        relative = self._distance and (self._distance / self._size if self._size else math.inf)
        differing = None if self._has_floats else self._differing / max(self._elements, 1)
        return OutputError(relative, self._largest, differing)

    def _add_block(self, result: Any, reference: Any) -> None:
        error, size = agreement.measure(result, reference), _norm(reference)
        distance = error.relative * size if size else _norm(result) or error.largest
        self._distance, self._size = math.hypot(self._distance, distance), math.hypot(self._size, size)
        self._largest = max(self._largest, error.largest)
        self._differing += error.differing * reference.size


def _norm(values: Any) -> float:
    if values.dtype.kind not in "biuf":
        return 0.0
    return math.sqrt(numpy.square(values[numpy.isfinite(values)], dtype="float64").sum())
