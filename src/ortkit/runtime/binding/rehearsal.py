"""Tells whether a captured graph really replays. WebGPU leaves copies between buffers out of one, and says nothing."""

from __future__ import annotations

import numpy

from ortkit.runtime.binding import memory
from ortkit.runtime.binding.views import HOST, View

_TOLERANCE = 0.02


def unlike(view: View) -> View:
    """A tensor on the host, of the same layout, with other values that are as plausible."""
    other = memory.duplicate(view, HOST)
    values = other.carried()
    if values.dtype.kind == "f":
        noise = numpy.random.default_rng(0).uniform(0.5, 1.5, values.shape)
        values[...] = numpy.where(abs(values) < 1, noise + 1, -noise / 2)
    else:
        values[...] = values == 0
    return other


def is_close(view: View, reference: View) -> bool:
    ours, theirs = (memory.moved(each, HOST).carried() for each in (view, reference))
    if ours.dtype.kind != "f":
        return bool((ours == theirs).all())
    scale = float(abs(theirs[numpy.isfinite(theirs)]).max(initial=0))
    return bool(numpy.allclose(ours, theirs, rtol=0, atol=_TOLERANCE * scale, equal_nan=True))
