"""Models and tensors for tests/binding, on the device under test."""

import functools
import os

import numpy
import onnx.parser
import onnxruntime
import pytest
import torch

import ortkit
from ortkit.standalone.providers import release_of

DEVICE = os.environ["ORTKIT_TEST_DEVICE"]
SYNC = os.environ.get("ORTKIT_TEST_SYNC", "device")
RELEASE = release_of(onnxruntime)
GPUS = torch.cuda.device_count() if DEVICE == "cuda" else 0
CALLS = 5
"""Enough for a binding to take its checked path, reuse its outputs, and then take its hot path."""

DOUBLE = "g (float[n, 4] x) => (float[n, 4] y) { y = Add(x, x) }"
SQUARE = "g (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"
TWO_WAY = "g (float[n, 4] a, float[n, 4] b) => (float[n, 4] sum, float[n, 4] gap) { sum = Add(a, b) gap = Sub(a, b) }"
RESHAPE = "g (float[n] x, int64[2] to) => (float[rows, columns] y) { minus = Neg(x) y = Reshape(minus, to) }"
ACCUMULATOR = "g (float[4] total, float[4] x) => (float[4] y, float[4] next) { next = Add(total, x) y = Neg(next) }"


def model(text):
    opset, version = (21, 10) if "int4" in text else (19, 9)
    return onnx.parser.parse_model(f'<ir_version: {version}, opset_import: ["": {opset}]> {text}').SerializeToString()


@functools.cache
def session_of(text, device=DEVICE, sync=SYNC):
    return ortkit.Session(model(text), device=device, sync=sync)


def numbers(*shape, start=0):
    return numpy.arange(start, start + numpy.prod(shape, dtype=int), dtype="float32").reshape(shape)


def on_device(array):
    """An `OrtValue` with memory of its own."""
    if DEVICE != "webgpu":
        return onnxruntime.OrtValue.ortvalue_from_numpy(array.copy(), DEVICE)
    session_of(DOUBLE)  # WebGPU allocates nothing before there is a session
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype, "webgpu", 0, 0)
    return refill(value, array)


def refill(tensor, array):
    if isinstance(tensor, torch.Tensor):
        tensor.copy_(torch.from_numpy(array))
    elif isinstance(tensor, numpy.ndarray):
        tensor[...] = array
    elif array.size and DEVICE == "webgpu":
        onnxruntime.copy_tensors([onnxruntime.OrtValue.ortvalue_from_numpy(array.copy())], [tensor])
    elif array.size:
        tensor.update_inplace(array.copy())
    return tensor


class Foreign:
    """A tensor of a library of which ortkit knows nothing but DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


LIBRARIES = {
    "numpy": numpy.array,
    "torch": lambda array: torch.tensor(array, device="cuda" if DEVICE == "cuda" else "cpu"),
    "ortvalue": on_device,
}
each_library = pytest.mark.parametrize("make", LIBRARIES.values(), ids=list(LIBRARIES))
has_whole_device_support = pytest.mark.releases(first=(1, 32) if DEVICE == "webgpu" else (0,))
each_library_that_is_filled = pytest.mark.parametrize(
    "make",
    [
        # Earlier releases would not notice that a buffer is too small, so none is given to them.
        pytest.param(make, id=name, marks=pytest.mark.releases(first=(1, 25) if name == "numpy" else (1, 23)))
        if DEVICE == "cuda"
        else pytest.param(make, id=name)
        for name, make in LIBRARIES.items()
    ],
)


def read(tensor):
    if isinstance(tensor, torch.Tensor):
        return tensor.detach().cpu().numpy().copy()
    if isinstance(tensor, onnxruntime.OrtValue):
        return tensor.numpy().copy()
    return numpy.array(tensor.get() if hasattr(tensor, "get") else tensor)


def address(tensor):
    return tensor.ctypes.data if isinstance(tensor, numpy.ndarray) else tensor.data_ptr()


def assert_equal(tensor, expected):
    numpy.testing.assert_array_equal(read(tensor), numpy.asarray(expected), strict=True)


def warmed(call, feed):
    for _ in range(CALLS):
        call(feed)
    return call


def refusal(call, *arguments, **keywords):
    with pytest.raises(ortkit.BindingError) as caught:
        call(*arguments, **keywords)
    return str(caught.value)
