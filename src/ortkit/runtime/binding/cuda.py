"""CUDA tensors at the boundary: which GPU holds one, and how one is shown to a library."""

from __future__ import annotations

from typing import Any

from ortkit.runtime import ort_compat
from ortkit.runtime.binding.views import ANY_GPU, WEBGPU, MemoryDevice, View
from ortkit.vendors.nvidia.cuda import driver


def device_holding(address: int) -> int | None:
    """Returns the GPU that has allocated or pinned the address, or None if it is not CUDA's."""
    try:
        driver.start()
        return driver.device_of(address) if address else 0
    except driver.CudaError:
        return None


def device_of_value(value: Any) -> MemoryDevice:
    """Returns the device of an `OrtValue` that calls it `cuda`, as one on WebGPU does in some releases."""
    number = device_holding(value.data_ptr())
    if number is None and not ort_compat.KNOWS_WEBGPU:
        return WEBGPU
    if value.data_ptr():
        return MemoryDevice("cuda", number or 0)
    return MemoryDevice("cuda", value.__dlpack_device__()[1]) if ort_compat.VALUES_SPEAK_DLPACK else ANY_GPU


class CudaArrayExport:
    """Shows device memory to a library through the CUDA array interface. The library keeps it, and so the owner."""

    def __init__(self, view: View) -> None:
        self._owner, element = view.owner, view.element
        self.__cuda_array_interface__ = {
            "version": 2,
            "data": (view.address, False),
            "shape": view.shape,
            "strides": None,
            "typestr": element.dtype.str if element.dtype is not None else f"<i{element.bits // 8}",
        }
