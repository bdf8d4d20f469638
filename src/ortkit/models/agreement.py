"""How far an output is from its reference."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy

_MASK_VALUE = 1e9
"""Models mark what is ruled out with numbers such as -1e9 or the lowest float. Those say nothing of the scale."""
_LEAST_SCALE = 1e-3
"""Below this, an output is taken for what is left when larger numbers cancel."""


class Error(NamedTuple):
    """All are 0 for equal outputs. A NaN or an infinity on one side only is an infinite error."""

    largest: float
    """The largest absolute difference."""
    relative: float
    """The norm of the differences, over that of the reference."""
    differing: float
    """The share of the elements that are beyond the tolerance."""


NONE = Error(0.0, 0.0, 0.0)
TOTAL = Error(math.inf, math.inf, 1.0)


def measure(result: Any, reference: Any, tolerance: float = 0.0) -> Error:
    """Compares two arrays. If their shapes differ, the error is `TOTAL`.

    A float is within `tolerance` if it is off by no more than that share of its own size plus the typical size in the
    reference. Integers, booleans and strings must be equal. A NaN equals a NaN.
    """
    result, reference = numpy.asarray(result), numpy.asarray(reference)
    if result.shape != reference.shape:
        return TOTAL
    result, reference = result.ravel(), reference.ravel()
    unequal = (result != reference) & ((result == result) | (reference == reference))
    if not unequal.any():
        return NONE
    if not {result.dtype.kind, reference.dtype.kind} <= set("biuf"):
        return TOTAL._replace(differing=float(unequal.mean()))
    with numpy.errstate(all="ignore"):
        ours, theirs = result[unequal].astype("float64"), reference[unequal].astype("float64")
        distances = numpy.nan_to_num(abs(ours - theirs), nan=math.inf, posinf=math.inf)
        sizes = abs(reference[numpy.isfinite(reference)].astype("float64"))
        if reference.dtype.kind == "f":
            allowed = tolerance * (abs(theirs) + _typical(sizes))
            differing = int((numpy.isinf(distances) | (distances > allowed)).sum())
        else:
            distances, differing = numpy.maximum(distances, 1), distances.size  # float64 can't tell large ones apart
        relative = _norm(distances) / _norm(sizes) if sizes.any() else math.inf
    return Error(float(distances.max()), relative, differing / reference.size)


def _typical(sizes: Any) -> float:
    ordinary = sizes[sizes < _MASK_VALUE]
    return max(_norm(ordinary) / math.sqrt(ordinary.size or 1), _LEAST_SCALE)


def _norm(sizes: Any) -> float:
    """Scaled first, so that no square overflows."""
    top = float(sizes.max(initial=0))
    return top * float(numpy.linalg.norm(sizes / top)) if 0 < top < math.inf else top
