"""Tells whether a captured graph really replays. WebGPU leaves copies between buffers out of one, and says nothing."""

from __future__ import annotations

import numpy

from ortkit.runtime.binding import memory
from ortkit.runtime.binding.views import HOST, View

_TOLERANCES = {"float16": 1e-2, "float32": 1e-4}
"""As a share of the largest value. Both sides run the same kernels."""


def perturbed(view: View) -> View:
    """A tensor on the host, of the same layout, with other values that are as plausible."""
    other = memory.duplicate(view, HOST)
    values = other.as_numpy()
    if values.dtype.kind == "f":
        noise = numpy.random.default_rng(0).uniform(0.1, 1, values.shape)
        values[...] = numpy.where(values > 0, -noise, noise)
    else:
        values[...] = ~values if values.dtype.kind == "b" else 1 + (values == 1)
    return other


def is_close(view: View, reference: View) -> bool:
    ours, theirs = (memory.to_device(each, HOST).as_numpy() for each in (view, reference))
    if ours.dtype.kind != "f":
        return bool((ours == theirs).all())
    scale = float(abs(theirs[numpy.isfinite(theirs)]).max(initial=0))
    return bool(numpy.allclose(ours, theirs, rtol=0, atol=_TOLERANCES.get(ours.dtype.name, 0) * scale, equal_nan=True))
