"""A histogram that needs no range in advance, and the ranges that the methods choose from it.

The upper half of a float32 is its sign, its exponent and 7 bits more. Taken as the number of a bin, it gives 128 bins
to each power of two. So one pass is enough, the order of the samples can't matter, and an outlier, however large,
leaves every bin narrower than 0.8% of its values.
"""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy

from ortkit.quantization.ranges import Range
from ortkit.quantization.settings import LEVELS, Method

_ROWS = 32 * 128
_BLOCK = 1 << 16
"""The values counted at a time. So few keep the temporaries in the processor's cache."""
_LEAST_COUNT = 1e-4
_BATCH = 1 << 12
"""Small tensors wait until there are so many values, since counting has a high fixed cost."""
BYTES = _ROWS * 2 * 8 + _BATCH * 4


class Histogram:
    def __init__(self) -> None:
        self._counts = numpy.zeros((_ROWS, 2), numpy.int64)
        """A row for each magnitude, positive then negative. The first row also has all that is smaller, and zero."""
        self._first_row = 0
        """The upper half of the magnitude at which the first row starts. It rises with the largest value seen."""
        self._batch, self._waiting = numpy.empty(_BATCH, numpy.float32), 0

    def add(self, tensor: Any) -> None:
        values = tensor.ravel()
        if values.size > _BATCH // 2:
            self._count(values)
            return
        if self._waiting + values.size > _BATCH:
            self._catch_up()
        self._batch[self._waiting : self._waiting + values.size] = values
        self._waiting += values.size

    def _catch_up(self) -> None:
        self._count(self._batch[: self._waiting])
        self._waiting = 0

    def _count(self, values: Any) -> None:
        for start in range(0, values.size, _BLOCK):
            bits = values[start : start + _BLOCK].astype(numpy.float32, copy=False).view(numpy.uint32)
            halves = (bits >> 16).astype(numpy.uint16)
            cells = (halves << 1) | (halves >> 15)  # with the sign last, they sort by magnitude
            self._make_room(int(cells.max()) // 2)
            first = numpy.uint16(2 * self._first_row)
            cells = numpy.maximum(cells, first) - first
            self._counts += numpy.bincount(cells, minlength=2 * _ROWS).reshape(_ROWS, 2)

    def rectified(self) -> Histogram:
        """Returns the histogram of the same values after a ReLU."""
        self._catch_up()
        result = copy.deepcopy(self)
        result._counts[:, 1] = 0
        result._counts[0, 0] += self._counts[:, 1].sum()
        return result

    def clip(self, extent: Range, method: Method) -> Range:
        """Returns the part of `extent` that the method keeps. It is never just zero, unless all the values are."""
        self._catch_up()
        lowest, highest = extent
        peak = max(-lowest, highest)
        if not self._counts[1:].any():
            return extent
        if method.percentile:
            threshold = self._percentile(method.percentile) or peak
        else:
            threshold = peak * _share_of_least_divergence(self._linear(extent, method.bins or LEVELS))
        threshold = float(numpy.float32(min(threshold, peak)))
        return min(max(lowest, -threshold), highest), max(min(highest, threshold), lowest)

    def _make_room(self, row: int) -> None:
        if (rise := row - (self._first_row + _ROWS - 1)) > 0:
            kept = self._counts[rise + 1 :]
            counts = numpy.zeros_like(self._counts)
            counts[0, 0], counts[1 : 1 + len(kept)] = self._counts[: rise + 1].sum(), kept
            self._counts, self._first_row = counts, self._first_row + rise

    def _edges(self) -> Any:
        """Returns the magnitude at which each row ends."""
        halves = numpy.arange(1, _ROWS + 1, dtype=numpy.uint32) + numpy.uint32(self._first_row)
        finite = numpy.minimum(halves << 16, numpy.finfo(numpy.float32).max.view(numpy.uint32))
        return finite.view(numpy.float32).astype(numpy.float64)

    def _percentile(self, percentile: float) -> float:
        """Returns a percentile of the magnitudes, or zero if it lies in the first row."""
        totals = self._counts.sum(axis=1).cumsum()
        rank = totals[-1] * percentile / 100
        row = min(int(totals.searchsorted(rank)), _ROWS - 1)
        return float(numpy.interp(rank, totals[row - 1 : row + 1], self._edges()[row - 1 : row + 1])) if row else 0.0

    def _linear(self, extent: Range, bins: int) -> Any:
        """Returns the counts in equal bins around zero. Zero is left out, because every scale renders it exactly."""
        ends, peak = self._edges(), max(-extent[0], extent[1])
        edges = numpy.concatenate([-ends[::-1], ends]).clip(*extent)
        totals = numpy.concatenate([[0], self._counts[:0:-1, 1], [0], self._counts[1:, 0]]).cumsum()
        inner = numpy.interp(numpy.linspace(-peak, peak, bins + 1)[1:-1], edges, totals)
        return numpy.diff(inner, prepend=0, append=totals[-1])


def _share_of_least_divergence(counts: Any) -> float:
    """Returns the share of the histogram to keep, from its middle. Each candidate fills the levels with whole bins."""
    widths = range(len(counts), 0, -LEVELS)
    return min(widths, key=lambda width: _divergence(counts, width)) / len(counts)


def _divergence(counts: Any, width: int) -> float:
    """Returns the KL divergence between the values clipped to the middle `width` bins and those in `LEVELS` bins."""
    start = (len(counts) - width) // 2
    inside = counts[start : start + width]
    if not inside.any():
        return math.inf
    clipped = inside.copy()
    clipped[0] += counts[:start].sum()
    clipped[-1] += counts[start + width :].sum()
    occupied = clipped.reshape(LEVELS, -1) > 0
    per_bin = inside.reshape(LEVELS, -1).sum(axis=1) / numpy.maximum(occupied.sum(axis=1), 1)
    quantized = numpy.maximum(per_bin.repeat(occupied.sum(axis=1)), _LEAST_COUNT)
    clipped = clipped[occupied.ravel()]
    return float((clipped * numpy.log(clipped / quantized)).sum())
