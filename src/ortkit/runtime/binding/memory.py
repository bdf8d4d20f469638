"""The kinds of memory that ONNX Runtime can bind, behind one interface: to name, to allocate and to copy."""

from __future__ import annotations

import abc
import ctypes
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import onnxruntime

from ortkit.runtime import ort_compat
from ortkit.runtime.binding.dtypes import ElementType
from ortkit.runtime.binding.views import HOST, MemoryDevice, Shape, View
from ortkit.runtime.locks import lock_of
from ortkit.runtime.ort_compat import KNOWS_WEBGPU, TAKES_ONNX_TYPES, native
from ortkit.vendors.nvidia.cuda import driver, gpus
from ortkit.vendors.nvidia.cuda.pool import Pool

Copy = tuple[View, View]
"""A source and a target of the same shape and type."""


class Memory(abc.ABC):
    """The memory of one device. An object may keep what it has allocated for reuse."""

    takes_addresses = True
    """Whether a tensor can be bound by its address."""
    has_values = True
    """Whether this build of ONNX Runtime can allocate here."""

    def __init__(self, device: MemoryDevice) -> None:
        self.device = device

    def native_device(self) -> Any:
        return ort_compat.native_device(*self.device)

    def new_value(self, shape: Shape, element: ElementType) -> View:
        """Returns a tensor that an `OrtValue` owns."""
        values = native.OrtValue
        make = values.ortvalue_from_shape_and_onnx_type if TAKES_ONNX_TYPES else values.ortvalue_from_shape_and_type
        return view_of_value(make(shape, native_type(element), native_device(self.device)), element, self.device)

    def allocate(self, shape: Shape, element: ElementType) -> View:
        return self.new_value(shape, element)

    @abc.abstractmethod
    def copy(self, copies: Sequence[Copy]) -> None:
        """Completes copies within this memory, or between it and the host."""

    def trim(self) -> None:  # noqa: B027 - most kinds keep nothing
        """Frees what was kept for reuse."""


class _HostMemory(Memory):
    def copy(self, copies: Sequence[Copy]) -> None:
        for source, target in copies:
            ctypes.memmove(target.address, source.address, source.size)


class _CudaMemory(Memory):
    has_values = onnxruntime.get_device().startswith("GPU")

    def __init__(self, device: MemoryDevice) -> None:
        super().__init__(device)
        self._gpu = gpus.numbered(device.number)
        self._pool = Pool(self._gpu)

    def new_value(self, shape: Shape, element: ElementType) -> View:
        with self._gpu:
            return super().new_value(shape, element)

    def allocate(self, shape: Shape, element: ElementType) -> View:
        view = View(0, shape, element, self.device, None)
        block = self._pool.allocate(view.size)
        return view._replace(address=block.address, owner=block)

    def copy(self, copies: Sequence[Copy]) -> None:
        with self._gpu:
            for source, target in copies:
                driver.queue_copy(source.address, target.address, source.size, self._gpu.copy_stream)
            driver.wait_for_stream(self._gpu.copy_stream)

    def trim(self) -> None:
        self._pool.trim()


class _WebGpuMemory(Memory):
    takes_addresses = KNOWS_WEBGPU

    def native_device(self) -> Any:
        return native.OrtDevice(native.OrtDevice.webgpu(), native.OrtDevice.default_memory(), 0, 0)  # of no vendor

    def new_value(self, shape: Shape, element: ElementType) -> View:
        with lock_of("webgpu"):
            return super().new_value(shape, element)

    def copy(self, copies: Sequence[Copy]) -> None:
        with lock_of("webgpu"):
            for source, target in copies:
                native.copy_tensors([_as_value(source)], [_as_value(target)], None)


_KINDS: dict[str, type[Memory]] = {"cpu": _HostMemory, "cuda": _CudaMemory, "webgpu": _WebGpuMemory}


def is_known(device: MemoryDevice) -> bool:
    """Tells whether ortkit can copy from the device. Of WebGPU's contexts it knows only the first."""
    return device.kind in _KINDS and (device.kind == "cuda" or not device.number)


def new_memory(device: MemoryDevice) -> Memory:
    """Returns the device's memory with a pool of its own, which ends with it."""
    return _KINDS[device.kind](device)


at = functools.cache(new_memory)


@functools.cache
def native_device(device: MemoryDevice) -> Any:
    return at(device).native_device()


def native_type(element: ElementType) -> Any:
    """Returns the type as ONNX Runtime names it, or None if this release has no way to."""
    return element.onnx_code if TAKES_ONNX_TYPES else element.dtype


def view_of_value(value: Any, element: ElementType, device: MemoryDevice) -> View:
    return View(value.data_ptr(), tuple(value.shape()), element, device, value, value)


def copy(copies: Iterable[Copy]) -> None:
    """Completes the copies. One between two devices goes through the host."""
    by_device: dict[MemoryDevice, list[Copy]] = {}
    for source, target in copies:
        if source.size:
            source = source if target.device in (HOST, source.device) else to_device(source, HOST)
            by_device.setdefault(source.device if target.device == HOST else target.device, []).append((source, target))
    for device, some in by_device.items():
        at(device).copy(some)


def duplicate(source: View, device: MemoryDevice) -> View:
    """Returns a complete copy that an `OrtValue` owns."""
    target = at(device).new_value(source.shape, source.element)
    copy([(source, target)])
    return target


def to_device(view: View, device: MemoryDevice) -> View:
    return view if view.device == device else duplicate(view, device)


def _as_value(view: View) -> Any:
    if view.value is not None:
        return view.value
    if view.element.bits < 8:  # only ever a source
        return duplicate(view, HOST).value
    return native.OrtValue.ortvalue_from_numpy_with_onnx_type(view.as_numpy(), view.element.onnx_code)
