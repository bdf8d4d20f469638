"""Each of PyTorch's kernels against PyTorch on the CPU, and each of CuPy's against NumPy."""

import cupy
import numpy
import pytest
import torch

from support.simulated_gpu import counted

OPERATIONS = {
    "copy": lambda a, b: a.copy_(b),
    "fill": lambda a, b: a.fill_(3),
    "negate": lambda a, b: -a,
    "absolute": lambda a, b: a.abs(),
    "add": lambda a, b: a.add(b, alpha=2),
    "subtract": lambda a, b: a - b,
    "add a scalar": lambda a, b: a.add(3, alpha=2),
    "multiply": lambda a, b: a * b,
    "multiply by a scalar": lambda a, b: a * 3,
    "equal": lambda a, b: a == b,
    "not equal": lambda a, b: a != b,
    "equal to a scalar": lambda a, b: a == 2,
    "not equal to a scalar": lambda a, b: a != 2,
}
LAYOUTS = {
    "contiguous": lambda x: x,
    "unaligned": lambda x: x.flatten()[1:],
    "strided": lambda x: x.permute(2, 0, 1)[::2],
}
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]


def numbers(seed, dtype):
    return torch.randint(-3, 4, (3, 4, 5), generator=torch.Generator().manual_seed(seed)).to(dtype)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int8", "int32", "int64"])
def test_torch_s_elementwise_kernels(operation, layout, dtype):
    def result_on(device):
        a, b = (LAYOUTS[layout](numbers(seed, getattr(torch, dtype)).to(device)) for seed in range(2))
        return OPERATIONS[operation](a, b).cpu()

    torch.testing.assert_close(result_on("cuda"), result_on("cpu"), rtol=0, atol=0)


def test_torch_broadcasts():
    a, b = numbers(0, torch.float32)[:, :1], numbers(1, torch.float32)[0]
    assert torch.equal((a.cuda() + b.cuda()).cpu(), a + b)


@pytest.mark.parametrize(
    "dtype",
    [
        torch.bool,
        torch.uint8,
        torch.int8,
        torch.int16,
        torch.int32,
        torch.int64,
        torch.float16,
        torch.bfloat16,
        *FLOAT8,
    ],
    ids=str,
)
def test_torch_converts(dtype):
    x = torch.arange(256, dtype=torch.uint8).view(dtype) if dtype in FLOAT8 else numbers(0, dtype)
    with counted() as cost:
        found = x.cuda().double().cpu()
    assert cost.kernels == 1
    torch.testing.assert_close(found, x.double(), rtol=0, atol=0, equal_nan=True)


def test_a_graph_of_torch_s():
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x * 2
    x.fill_(4)
    graph.replay()
    assert y.tolist() == [8] * 4


def test_the_kernels_that_only_take_time():
    busy = cupy.RawKernel('extern "C" __global__ void busy(long long cycles) {}', "busy")
    with counted() as cost:
        torch.cuda._sleep(1000)
        busy((1,), (1,), (numpy.int64(1000),))
    assert (cost.kernels, cost.faults, torch.cuda.current_stream().query()) == (2, 0, False)


@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "uint8"])
def test_cupy_fills(dtype):
    def result_of(library):
        x = library.zeros((3, 1, 6), dtype)
        x[1:, :, ::-2].fill(3)
        return x

    numpy.testing.assert_array_equal(result_of(cupy).get(), result_of(numpy), strict=True)


@pytest.mark.parametrize("value", [3, -2.5, True, numpy.float32(1.5), numpy.uint8(200), numpy.int8(-5)], ids=repr)
def test_cupy_converts_a_scalar(value):
    assert cupy.full(4, value, "float32").get().tolist() == [value] * 4


@pytest.mark.parametrize(
    ("source", "target"),
    [("float32", "float32"), ("float64", "float16"), ("int32", "int64"), ("int8", "bool"), ("uint8", "float32")],
)
def test_cupy_copies_and_converts(source, target):
    def result_of(library):
        x = library.asarray(numpy.arange(24, dtype=source).reshape(2, 3, 4))
        return x.transpose(2, 0, 1)[::-1].astype(target, order="C")

    numpy.testing.assert_array_equal(result_of(cupy).get(), result_of(numpy), strict=True)
