"""JAX's arrays. They are immutable, so they are never output buffers, and no result is ever reused."""

from __future__ import annotations

import sys
from typing import Any

import numpy

from ortkit.runtime.binding import cuda, dtypes, memory
from ortkit.runtime.binding.adapters.base import Adapter, is_from
from ortkit.runtime.binding.adapters.dlpack import DLPackAdapter
from ortkit.runtime.binding.adapters.numpy import NumPyAdapter
from ortkit.runtime.binding.dtypes import ElementType
from ortkit.runtime.binding.views import HOST, MemoryDevice, View

_NUMPY, _DLPACK = NumPyAdapter(), DLPackAdapter()


class JaxAdapter(Adapter):
    library = "JAX"
    copies_results = True

    def handles(self, kind: type) -> bool:
        return is_from(kind, "jax", "Array") or kind.__module__.startswith("jaxlib.")

    def view(self, tensor: Any) -> View:
        device, *others = tensor.block_until_ready().devices()
        element = dtypes.of_dtype(tensor.dtype)
        if device.platform == "cpu" and not others:
            view = _NUMPY.view(numpy.asarray(tensor))
        elif "cuda" in device.client.platform_version.lower() and not others and element.bits >= 8:
            view = _DLPACK.view(tensor)
        else:
            view = View(0, tensor.shape, element, MemoryDevice(f"JAX's {device.platform}"), tensor)
        return view._replace(is_writable=False)

    def contiguous_copy(self, tensor: Any) -> View:
        return _NUMPY.contiguous_copy(numpy.asarray(tensor))

    host_copy = contiguous_copy

    def supports(self, element: ElementType, like: Any) -> bool:
        """Tells whether JAX keeps the type. Unless it is set to 64 bits, it narrows an int64 or a float64."""
        jax = sys.modules["jax"]
        known = getattr(jax.numpy, element.name, element.dtype)
        return known is not None and jax.dtypes.canonicalize_dtype(known).name == element.name

    def wrap(self, view: View, like: Any) -> Any:
        jax = sys.modules["jax"]
        device = min(like.devices(), key=lambda device: device.id)
        if view.device == HOST or not view.size or view.element.bits < 8:
            return jax.device_put(_NUMPY.wrap(memory.to_device(view, HOST)), device)
        with jax.default_device(device):
            export = cuda.CudaArrayExport(view)  # JAX does not hold it, so the copy must be complete before it ends
            return jax.numpy.array(export, copy=True).view(view.element.name).block_until_ready()
