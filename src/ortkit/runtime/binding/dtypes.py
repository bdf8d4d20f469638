"""ONNX's numeric element types, and their names elsewhere."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy


class ElementType(NamedTuple):
    name: str
    """As NumPy, ml_dtypes and PyTorch all spell it."""
    onnx_name: str = ""
    onnx_code: int = 0
    bits: int = 8
    dlpack_code: int | None = None
    dtype: Any = None
    """The type of NumPy's own, if it has one."""

    @property
    def storage_dtype(self) -> Any:
        """A NumPy type that can carry the bits."""
        return self.dtype or numpy.dtype(f"u{max(self.bits // 8, 1)}")


def _in_numpy(name: str, onnx_name: str, onnx_code: int, dlpack_code: int) -> ElementType:
    dtype = numpy.dtype(name)
    return ElementType(name, onnx_name, onnx_code, 8 * dtype.itemsize, dlpack_code, dtype)


# The codes are those of `TensorProto.DataType` in onnx.proto, and of `DLDataTypeCode` in dlpack.h.
ELEMENT_TYPES = (
    _in_numpy("float32", "float", 1, 2),
    _in_numpy("uint8", "uint8", 2, 1),
    _in_numpy("int8", "int8", 3, 0),
    _in_numpy("uint16", "uint16", 4, 1),
    _in_numpy("int16", "int16", 5, 0),
    _in_numpy("int32", "int32", 6, 0),
    _in_numpy("int64", "int64", 7, 0),
    _in_numpy("bool", "bool", 9, 6),
    _in_numpy("float16", "float16", 10, 2),
    _in_numpy("float64", "double", 11, 2),
    _in_numpy("uint32", "uint32", 12, 1),
    _in_numpy("uint64", "uint64", 13, 1),
    ElementType("bfloat16", "bfloat16", 16, 16, 4),
    ElementType("float8_e4m3fn", "float8e4m3fn", 17, 8, 10),
    ElementType("float8_e4m3fnuz", "float8e4m3fnuz", 18, 8, 11),
    ElementType("float8_e5m2", "float8e5m2", 19, 8, 12),
    ElementType("float8_e5m2fnuz", "float8e5m2fnuz", 20, 8, 13),
    ElementType("uint4", "uint4", 21, 4),
    ElementType("int4", "int4", 22, 4),
    ElementType("float4_e2m1fn", "float4e2m1", 23, 4),
    ElementType("float8_e8m0fnu", "float8e8m0", 24, 8, 14),
    ElementType("uint2", "uint2", 25, 2),
    ElementType("int2", "int2", 26, 2),
)
BY_ONNX_TYPE = {f"tensor({element.onnx_name})": element for element in ELEMENT_TYPES}
BY_DLPACK_TYPE = {(element.dlpack_code, element.bits): element for element in ELEMENT_TYPES}
_BY_NAME = {element.name: element for element in ELEMENT_TYPES}
_BY_DTYPE = {element.dtype: element for element in ELEMENT_TYPES if element.dtype is not None}


def named(name: str) -> ElementType:
    """Returns the type of this name. One that ONNX Runtime lacks gets a record that fits no model."""
    return _BY_NAME.get(name) or ElementType(name)


def of_dtype(dtype: Any) -> ElementType:
    return _BY_DTYPE.get(dtype) or named(dtype.name)
