"""`tensor_at`, and the table of element types."""

import gc
import weakref

import numpy
import onnx
import pytest

import ortkit
from ortkit.runtime.binding.dtypes import ELEMENT_TYPES


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, [1], "float32"), "an address that is a positive integer, and a multiple of 4 for float32, got 0"),
        ((None, [1], "float32"), "got None"),
        ((-64, [1], "float32"), "got -64"),
        ((True, [1], "uint8"), "got True"),
        ((64.0, [1], "float32"), "got 64.0"),
        ((66, [1], "float32"), "got 66"),
        ((2**64, [1], "float32"), "an address"),
        ((64, 3, "float32"), "a shape that is a sequence of integers, got 3"),
        ((64, [1.5], "float32"), "a sequence of integers"),
        ((64, [2, -1], "float32"), "no negative size"),
        ((64, [1], "flaot"), "a NumPy dtype, or a name such as 'bfloat16', got 'flaot'"),
        ((64, [1], None), "a numeric type of ONNX's"),
        ((64, [1], object), "a numeric type of ONNX's"),
        ((64, [1], numpy.dtype("float32").newbyteorder()), "in this machine's byte order"),
        ((64, [1], "float32", "webgpu"), "the device 'cpu', 'cuda' or 'cuda:N', got 'webgpu'"),
    ],
)
def test_what_cannot_be_a_tensor(arguments, message):
    with pytest.raises(ortkit.BindingError, match=r"^tensor_at: expected ") as caught:
        ortkit.unsafe.tensor_at(*arguments)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("dtype", "name"), [(numpy.int64, "int64"), ("f2", "float16"), (bool, "bool"), ("bfloat16", "bfloat16")]
)
def test_ways_to_name_a_type(dtype, name):
    tensor = ortkit.unsafe.tensor_at(numpy.int64(64), numpy.array([2, 3]), dtype, "cuda:1")
    assert repr(tensor) == f"<{name} of shape (2, 3) at 0x40 on cuda:1>"


def test_the_owner_lives_as_long_as_the_tensor():
    owner = numpy.ones(4, "float32")
    tensor, reference = ortkit.unsafe.tensor_at(owner.ctypes.data, [4], owner.dtype, owner=owner), weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is not None
    del tensor
    assert reference() is None


@pytest.mark.parametrize("element", ELEMENT_TYPES, ids=lambda element: element.name)
def test_the_types_are_onnx_s(element):
    if element.onnx_code in onnx.TensorProto.DataType.values():
        assert onnx.TensorProto.DataType.Name(element.onnx_code).lower() == element.onnx_name
        assert onnx.helper.tensor_dtype_to_np_dtype(element.onnx_code).name == element.name
    else:
        assert element.bits == 2  # the last onnx for Python 3.9 is older than these
