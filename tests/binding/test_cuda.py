"""PyTorch and CuPy on CUDA with the default `sync`: a call is ordered with the work of every stream."""

import numpy
import pytest
import torch

import ortkit
from support import simulated_gpu
from support.tensors import CALLS, DOUBLE, SQUARE, Foreign, assert_equal, model, numbers, refusal, session_of

pytestmark = pytest.mark.on("cuda")
CYCLES = 200_000_000  # about a tenth of a second


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture(params=["session(feed)", "bind", "graph"])
def call(request):
    session = session_of(DOUBLE, sync="device")
    return session if request.param == "session(feed)" else session.bind(graph=request.param == "graph")


@pytest.mark.parametrize("present", [lambda x: x, Foreign, lambda x: x.T], ids=["plain", "dlpack", "strided"])
def test_a_tensor_that_another_stream_is_writing_is_not_read_early(call, present):
    x, side = torch.zeros(4, 4, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    for value in range(1, 1 + CALLS):
        with torch.cuda.stream(side):
            torch.cuda._sleep(CYCLES)
            x.fill_(value)
        assert_equal(call({"x": present(x)})["y"], numpy.full((4, 4), 2 * value, "float32"))


def test_a_result_that_another_stream_is_reading_is_not_overwritten_or_freed_early(call):
    side, copies = torch.cuda.Stream(), []
    for value in range(CALLS):
        y = call({"x": torch.full((4, 4), float(value), device="cuda")})["y"]
        with torch.cuda.stream(side):
            torch.cuda._sleep(CYCLES)
            copies.append(y.clone())
        del y
        session_of(DOUBLE, sync="device").run(None, {"x": numbers(4, 4)})
    torch.cuda.synchronize()
    assert [copy.unique().tolist() for copy in copies] == [[2 * value] for value in range(CALLS)]


def test_a_result_is_complete_for_every_stream():
    size = 64 if simulated_gpu.IS_ACTIVE else 4096  # a real GPU must be kept busy
    x, side = torch.ones(size, size, device="cuda"), torch.cuda.Stream()
    step = session_of(SQUARE, sync="device").bind()
    for value in (1, 2, 1, 2, 1):
        y = step({"x": x.fill_(value)})["y"]
        with torch.cuda.stream(side):
            assert y[-1, -1].item() == size * value**2


@pytest.mark.library("cupy")
def test_cupy_in_and_out(call, cupy):
    for start in range(2 * CALLS):
        x = cupy.asarray(numbers(4, 4, start=start))
        x = x.T if start > CALLS else x
        y = call({"x": x})["y"]
        assert (type(y), y.device) == (cupy.ndarray, x.device)
        assert_equal(y, 2 * x.get())


@pytest.mark.library("cupy")
def test_cupy_fills_a_buffer_after_the_work_of_its_stream(cupy):
    busy = cupy.RawKernel(
        'extern "C" __global__ void busy(long long n) { n += clock64(); while (clock64() < n); }', "busy"
    )
    x, y = cupy.zeros((2, 4), "float32"), cupy.zeros((2, 4), "float32")
    step, side = session_of(DOUBLE, sync="device").bind(outputs={"y": y}), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    for value in range(1, 1 + CALLS):
        with side:
            busy((1,), (1,), (numpy.int64(CYCLES),))
            x.fill(value)
        assert step({"x": x})["y"] is y
        assert_equal(y, numpy.full((2, 4), 2 * value, "float32"))


def test_a_cuda_tensor_visits_a_cpu_session():
    y = session_of(DOUBLE, "cpu")({"x": torch.ones(4, 4, device="cuda").T})["y"]
    assert y.equal(torch.full((4, 4), 2.0, device="cuda"))


def test_a_graph_of_a_shape_that_depends_on_the_data_is_refused():
    session = ortkit.Session(model("g (float[n] x) => (int64[1, found] y) { y = NonZero(x) }"), device="cuda")
    assert "graph=True" in refusal(lambda: session.bind(graph=True)({"x": torch.ones(4, device="cuda")}))
