"""Each of ONNX Runtime's kernels, and each routine of cuBLAS and cuDNN, against the CPU provider.

Shapes and attributes decide which kernel a release launches. tests/beds/test_simulator.py checks that none is missed.
"""

import numpy
import onnx
import onnxruntime
import pytest

from support import models
from support.simulated_gpu import counted

_random = numpy.random.default_rng(0)


def numbers(*shape, dtype="float32"):
    """Return numbers of both signs, none of them zero, which often repeat and which every float type holds exactly."""
    values = _random.integers(1, 8, shape) * _random.choice([-1, 1], shape)
    return numpy.asarray(values / 4 if dtype.startswith("float") else values).astype(dtype)


def declared(name, dtype, rank=None):
    element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(numpy.dtype(dtype))).lower()
    return f"{element}[{', '.join('?' * (rank or 0))}] {name}" if rank != 0 else f"{element} {name}"


def assert_as_on_the_cpu(nodes, feed, dtype=None, opset=17, **constants):
    """Run the nodes, which make `y` from the feed, on both providers. `dtype` is that of `y`, if not the feed's."""
    inputs = ", ".join(declared(name, array.dtype, array.ndim) for name, array in feed.items())
    output = declared("y", dtype or next(iter(feed.values())).dtype)
    constants = {name: numpy.asarray(value) for name, value in constants.items()}
    model = models.build(f"({inputs}) => ({output}) {{ {nodes} }}", ir_version=9, opset=opset, **constants)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1

    def result_on(provider):
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[provider])
        session.disable_fallback()
        return session.run(None, feed)[0]

    expected = result_on("CPUExecutionProvider")
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with counted() as cost:
        found = result_on("CUDAExecutionProvider")
    assert (cost.kernels > 0, cost.faults, found.dtype, found.shape) == (True, 0, expected.dtype, expected.shape)
    tolerance = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-12}.get(found.dtype.name)
    if tolerance:
        numpy.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    else:
        numpy.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("operator", ["Neg", "Abs", "Relu", "Sqrt", "Exp", "Tanh", "Sigmoid"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_unary(operator, dtype):
    assert_as_on_the_cpu(f"y = {operator}(x)", {"x": numbers(3, 5, dtype=dtype)})


BROADCASTS = {
    "none": [(2, 3, 4), (2, 3, 4)],
    "scalar first": [(), (2, 3, 4)],
    "scalar second": [(2, 3, 4), ()],
    "channels": [(1, 3, 4, 5), (3, 1, 1)],
    "channels in a batch": [(2, 3, 4, 5), (3, 1, 1)],
    "first": [(3, 1), (2, 3, 4)],
    "second": [(2, 3, 4), (2, 1, 4)],
    "both": [(2, 1, 4), (3, 1)],
}


@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul", "Div", "Equal", "Greater", "Less"])
@pytest.mark.parametrize("broadcast", BROADCASTS)
def test_binary(operator, broadcast):
    feed = {name: numbers(*shape) for name, shape in zip("ab", BROADCASTS[broadcast])}
    assert_as_on_the_cpu(f"y = {operator}(a, b)", feed, "float32" if len(operator) == 3 else "bool")


@pytest.mark.parametrize("operator", ["Add", "Div"])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "int64"])
def test_binary_on_other_types(operator, dtype):
    assert_as_on_the_cpu(f"y = {operator}(a, b)", {"a": numbers(2, 9, dtype=dtype), "b": numbers(9, dtype=dtype)})


INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("through", ["BOOL", *INTEGERS, "FLOAT16", "BFLOAT16", "DOUBLE", "FLOAT8E4M3FN", "FLOAT8E5M2"])
def test_cast(through):
    x = numpy.concatenate([[0], numpy.geomspace(1e-9, 120, 500), numpy.arange(64) / 2])  # the halves are ties
    if not through.startswith("UINT"):
        x = numpy.concatenate([x, -x])
    if "FLOAT" in through:
        x = numpy.concatenate([x, [1e6, -1e6, numpy.nan]])
    nodes = f"t = Cast<to = {onnx.TensorProto.DataType.Value(through)}>(x)  y = Cast<to = 1>(t)"
    assert_as_on_the_cpu(nodes, {"x": x.astype("float32")}, opset=19)


@pytest.mark.parametrize(("element", "dtype"), [("float", "float32"), ("int64", "int64")])
def test_fill(element, dtype):
    nodes = f"c = ConstantOfShape<value = {element}[1] {{-3}}>(shape)  y = Add(x, c)"
    assert_as_on_the_cpu(nodes, {"x": numbers(1, dtype=dtype)}, shape=[2, 3])


@pytest.mark.parametrize("dtype", ["float32", "int64", "float16"])
@pytest.mark.parametrize(("starts", "ends", "steps"), [([1, 2], [4, 7], [1, 2]), ([3, -1], [0, -9], [-1, -3])])
def test_slice(dtype, starts, ends, steps):
    feed = {"x": numbers(4, 3, 8, dtype=dtype)}
    assert_as_on_the_cpu("y = Slice(x, s, e, axes, steps)", feed, s=starts, e=ends, axes=[0, 2], steps=steps)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "uint8"])
@pytest.mark.parametrize(("shape", "order"), [((3, 5), [1, 0]), ((2, 32, 64), [0, 2, 1]), ((2, 3, 5), [2, 1, 0])])
def test_transpose(dtype, shape, order):
    assert_as_on_the_cpu(f"y = Transpose<perm = {order}>(x)", {"x": numbers(*shape, dtype=dtype)})


@pytest.mark.parametrize(
    "lengths",
    [[3, 3, 3], [1, 4, 2], [2, 0, 1], [2] * 40, [1, 2] * 20, [1 << 13, 1 << 14, 9000]],
    ids=["same", "different", "empty", "many same", "many different", "long"],
)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_concat(lengths, dtype):
    feed = {f"x{number}": numbers(2, length, 5, dtype=dtype) for number, length in enumerate(lengths)}
    assert_as_on_the_cpu(f"y = Concat<axis = 1>({', '.join(feed)})", feed)


@pytest.mark.parametrize("operator", ["ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax"])
@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 1, 2]], ids=str)
def test_reduction(operator, axes):
    assert_as_on_the_cpu(f"y = {operator}<axes = {axes}>(x)", {"x": numbers(3, 4, 5)}, opset=11)


def test_softmax():
    assert_as_on_the_cpu("y = Softmax(x)", {"x": numbers(2, 3, 7)})


@pytest.mark.parametrize("shape", [(5,), (3, 200), (2, 3, 1, 2, 2)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_nonzero(shape, dtype):
    assert_as_on_the_cpu("y = NonZero(x)", {"x": numbers(*shape).clip(0).astype(dtype)}, "int64")


@pytest.mark.parametrize("shapes", [[(3, 40), (40, 5)], [(2, 3, 4), (2, 4, 5)], [(2, 3, 4), (4, 5)]], ids=str)
def test_matmul(shapes):
    assert_as_on_the_cpu("y = MatMul(a, b)", {name: numbers(*shape) for name, shape in zip("ab", shapes)})


@pytest.mark.parametrize("bias", [(), (5,), (3, 1), (3, 5)], ids=str)
@pytest.mark.parametrize(("is_transposed", "beta"), [(0, 1.0), (1, 0.5)])
def test_gemm(bias, is_transposed, beta):
    a, b = (numbers(4, 3), numbers(5, 4)) if is_transposed else (numbers(3, 4), numbers(4, 5))
    node = f"y = Gemm<transA = {is_transposed}, transB = {is_transposed}, alpha = 2.0, beta = {beta}>(a, b, c)"
    assert_as_on_the_cpu(node, {"a": a, "b": b, "c": numbers(*bias)})


@pytest.mark.parametrize(
    ("attributes", "channels"),
    [("pads = [1, 1, 1, 1]", 4), ("strides = [2, 1], dilations = [1, 2], pads = [0, 2, 0, 2]", 4), ("group = 2", 2)],
)
@pytest.mark.parametrize("inputs", ["x, k", "x, k, bias"])
def test_convolution(attributes, channels, inputs):
    constants = {"k": numbers(6, channels, 3, 2), **({"bias": numbers(6)} if "bias" in inputs else {})}
    assert_as_on_the_cpu(f"y = Conv<{attributes}>({inputs})", {"x": numbers(2, 4, 7, 6)}, **constants)


def test_global_average():
    assert_as_on_the_cpu("y = GlobalAveragePool(x)", {"x": numbers(2, 3, 4, 5)})


@pytest.mark.parametrize(
    "node", ["Erf(x)", "LogSoftmax(x)", "ReduceProd<axes = [1]>(x)", "MaxPool<kernel_shape = [2, 2]>(x)"]
)
def test_what_is_not_implemented_fails_and_says_so(node, faults):
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        assert_as_on_the_cpu(f"y = {node}", {"x": numbers(2, 3, 4, 5)})
    assert faults()[0].startswith("801 unimplemented")
