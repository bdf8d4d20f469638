"""CuPy's arrays."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import Any

from ortkit.runtime.binding import dtypes
from ortkit.runtime.binding.adapters.base import (
    NOT_CONTIGUOUS,
    AddressGetter,
    Allocator,
    Stream,
    StreamAdapter,
    is_from,
)
from ortkit.runtime.binding.dtypes import ElementType
from ortkit.runtime.binding.views import MemoryDevice, Shape, View
from ortkit.vendors.nvidia.cuda.driver import DEFAULT_STREAM


class CuPyAdapter(StreamAdapter):
    library = "CuPy"

    def handles(self, kind: type) -> bool:
        return is_from(kind, "cupy", "ndarray")

    def view(self, tensor: Any) -> View:
        element, device = dtypes.of_dtype(tensor.dtype), MemoryDevice("cuda", tensor.device.id)
        layout_problem = None if tensor.flags.c_contiguous else NOT_CONTIGUOUS
        return View(tensor.data.ptr, tensor.shape, element, device, tensor, None, layout_problem)

    def contiguous_copy(self, tensor: Any) -> View:
        with tensor.device:
            return self.view(tensor.copy(order="C"))

    def address_getter(self, tensor: Any, for_writing: bool) -> AddressGetter:
        kind, layout = type(tensor), _layout(tensor)
        return lambda other: other.data.ptr if type(other) is kind and _layout(other) == layout else 0

    def supports(self, element: ElementType, like: Any) -> bool:
        return element.dtype is not None or element.name == like.dtype.name

    def wrap(self, view: View, like: Any) -> Any:
        if not view.size:
            return self.empty(view.shape, view.element, like)
        cupy = sys.modules["cupy"]
        with like.device:
            lent = cupy.cuda.UnownedMemory(view.address, view.size, view.owner, view.device.number)
            return cupy.ndarray(view.shape, view.element.dtype or like.dtype, cupy.cuda.MemoryPointer(lent, 0))

    def allocator(self, shape: Shape, element: ElementType, like: Any) -> Allocator:
        cupy = sys.modules["cupy"]
        dtype, number = element.dtype or like.dtype, like.device.id

        def new() -> tuple[Any, int]:
            with cupy.cuda.Device(number):
                array = cupy.empty(shape, dtype)
            return array, array.data.ptr

        return new

    def describe(self, tensor: Any) -> tuple[Hashable, int] | None:
        return (_layout(tensor), tensor.data.ptr) if tensor.size and tensor.flags.c_contiguous else None

    def is_in_use(self) -> bool:
        return hasattr(sys.modules.get("cupy"), "ndarray")

    def current_stream(self, number: int) -> Stream:
        stream = sys.modules["cupy"].cuda.get_current_stream(number)
        return Stream(stream.ptr, stream) if stream.ptr else Stream(DEFAULT_STREAM)


def _layout(array: Any) -> tuple[Any, ...]:
    return array.shape, array.strides, array.dtype, array.data.device_id
