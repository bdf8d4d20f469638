"""`RawTensor`: memory that is known only by its address."""

from __future__ import annotations

import operator
import re
from typing import Any

import numpy

from ortkit.errors import BindingError
from ortkit.runtime.binding import dtypes
from ortkit.runtime.binding.dtypes import ElementType
from ortkit.runtime.binding.views import HOST, MemoryDevice, Shape, View


class RawTensor:
    """A tensor at an address, validated as far as can be without touching the memory."""

    def __init__(self, address: Any, shape: Any, dtype: Any, device: Any, owner: object) -> None:
        element = _element(dtype)
        self._view = View(_address(address, element), _shape(shape), element, _device(device), owner)

    def __repr__(self) -> str:
        return f"<{self._view} at {self._view.address:#x} on {self._view.device}>"


def _address(address: Any, element: ElementType) -> int:
    width = max(element.bits // 8, 1)
    number = operator.index(address) if hasattr(address, "__index__") and not isinstance(address, bool) else 0
    if not 0 < number < 2**63 or number % width:
        raise _refusal(f"an address that is a positive integer, and a multiple of {width} for {element.name}", address)
    return number


def _shape(shape: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise _refusal("a shape that is a sequence of integers", shape) from None
    if any(size < 0 for size in sizes):
        raise _refusal("a shape with no negative size", shape)
    return sizes


def _element(dtype: Any) -> ElementType:
    element = dtypes.named(str(dtype))
    if not element.onnx_code and dtype is not None:
        try:
            element = dtypes.of_dtype(numpy.dtype(dtype)) if numpy.dtype(dtype).isnative else element
        except TypeError:
            raise _refusal("a NumPy dtype, or a name such as 'bfloat16'", dtype) from None
    if not element.onnx_code:
        raise _refusal("a numeric type of ONNX's, in this machine's byte order", dtype)
    return element


def _device(device: Any) -> MemoryDevice:
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", str(device))
    if not match:
        raise _refusal("the device 'cpu', 'cuda' or 'cuda:N'", device)
    return HOST if match[0] == "cpu" else MemoryDevice("cuda", int(match[1] or 0))


def _refusal(expected: str, received: object) -> BindingError:
    return BindingError("tensor_at", expected, repr(received))
