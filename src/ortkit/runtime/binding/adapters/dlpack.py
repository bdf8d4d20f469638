"""Any other tensor that speaks DLPack. The capsule is read here, as ONNX Runtime's own import came late."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any

from ortkit.errors import OrtkitError
from ortkit.runtime.binding import dtypes, memory
from ortkit.runtime.binding.adapters.base import NOT_CONTIGUOUS, Adapter
from ortkit.runtime.binding.adapters.numpy import NumPyAdapter
from ortkit.runtime.binding.dtypes import ElementType
from ortkit.runtime.binding.views import HOST, MemoryDevice, Shape, View
from ortkit.vendors.nvidia.cuda import gpus
from ortkit.vendors.nvidia.cuda.streams import ComputeStream

_PINNED_BY_CUDA = 3
_HOST_DEVICES = (1, _PINNED_BY_CUDA, 11)  # the last is pinned by ROCm
_CUDA_DEVICES = (2, 13)  # plain, managed
_READ_ONLY, _IS_A_COPY = 0x1, 0x2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLPackAdapter(Adapter):
    library = "DLPack"

    def handles(self, kind: type) -> bool:
        return hasattr(kind, "__dlpack__")

    def view(self, tensor: Any) -> View:
        return _read(tensor)[0]

    def view_for(self, tensor: Any, stream: ComputeStream | None) -> View:
        if stream and _device(*tensor.__dlpack_device__()) == MemoryDevice("cuda", stream.gpu.number):
            return _read(tensor, stream=stream.handle)[0]
        return self.view(tensor)

    def is_pinned(self, tensor: Any) -> bool:
        return hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] == _PINNED_BY_CUDA

    def contiguous_copy(self, tensor: Any) -> View:
        view, strides = _read(tensor)
        if view.device != HOST:
            return super().contiguous_copy(tensor)
        return NumPyAdapter().contiguous_copy(view.as_numpy(strides))._replace(element=view.element)

    def supports(self, element: ElementType, like: Any) -> bool:
        """Tells whether the library follows the array API standard, which alone says how to make its tensors."""
        is_standard = hasattr(like, "__array_namespace__") and element.dtype is not None
        return is_standard and hasattr(like.__array_namespace__(), element.name) and self.view(like).device == HOST

    def wrap(self, view: View, like: Any) -> Any:
        return like.__array_namespace__().from_dlpack(memory.to_device(view, HOST).as_numpy())


def _export(tensor: Any, options: dict[str, int]) -> Any:
    """Returns the tensor's capsule. Its GPU is made current meanwhile, as PyTorch exports from no other."""
    device = _device(*tensor.__dlpack_device__()) if hasattr(tensor, "__dlpack_device__") else HOST
    with gpus.numbered(device.number) if device.kind == "cuda" else contextlib.nullcontext():
        try:
            return tensor.__dlpack__(max_version=(1, 1), **options)
        except TypeError:
            return tensor.__dlpack__(**options)


def _read(tensor: Any, **options: int) -> tuple[View, Shape | None]:
    """Returns the view, and the strides in bytes. The capsule stays unconsumed, so its end releases the tensor."""
    capsule = _export(tensor, options)
    if _capsule_name(capsule) == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        if versioned.major != 1:
            raise OrtkitError(f"it speaks DLPack {versioned.major}")
        header, flags = versioned.tensor, versioned.flags
    else:
        header, flags = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0
    element = dtypes.BY_DLPACK_TYPE.get((header.code, header.bits)) if header.lanes == 1 else None
    element = element or ElementType(f"DLPack's type {header.code} of {header.lanes} x {header.bits} bits")
    width, shape = element.bits // 8, tuple(header.shape[: header.ndim])
    strides = tuple(width * stride for stride in header.strides[: header.ndim]) if header.strides else None
    address = header.data + header.byte_offset
    layout_problem = None if _is_contiguous(shape, strides, width) else NOT_CONTIGUOUS
    if address % width:
        layout_problem = "misaligned"
    is_writable = not flags & (_READ_ONLY | _IS_A_COPY)
    device = _device(header.device_type, header.device_id)
    return View(address, shape, element, device, (tensor, capsule), None, layout_problem, is_writable), strides


def _device(device_type: int, number: int) -> MemoryDevice:
    if device_type in _HOST_DEVICES:
        return HOST
    return MemoryDevice("cuda" if device_type in _CUDA_DEVICES else f"DLPack's device type {int(device_type)}", number)


def _is_contiguous(shape: Shape, strides: Shape | None, step: int) -> bool:
    if strides is None or 0 in shape:
        return True
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size > 1 and stride != step:
            return False
        step *= size
    return True
