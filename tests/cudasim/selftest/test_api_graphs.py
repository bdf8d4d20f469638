"""Graphs replay what was captured, and a capture forbids what CUDA's manual says that it does."""

import ctypes

import pytest

from support.raw_cuda import (
    GLOBAL,
    LEGACY,
    ON_DEVICE,
    PER_THREAD,
    RELAXED,
    SCRIBBLE,
    THREAD_LOCAL,
    UPLOAD,
    Error,
    in_another_thread,
)

INVALIDATED = (Error.CAPTURE_INVALIDATED, None)
MODES = [GLOBAL, THREAD_LOCAL, RELAXED]


def capturing(cuda, mode=GLOBAL, **options):
    """Return a new stream that is being captured."""
    stream = cuda.stream(**options)
    cuda.check("cudaStreamBeginCapture", stream, mode)
    return stream


def finished(cuda, stream):
    """End a capture, and return its executable graph."""
    status, graph = cuda.end_capture(stream)
    assert status == Error.NONE
    return cuda.get("cudaGraphInstantiate", graph, 0)


def allocation_status(cuda):
    return cuda.call("cudaMalloc", ctypes.byref(ctypes.c_void_p()), 4)


def test_a_graph_runs_at_each_launch_with_the_addresses_that_it_captured(cuda, faults):
    address, pinned = cuda.allocate(), cuda.get("cudaMallocHost", 4)
    stream = capturing(cuda)
    cuda.check("cudaMemcpyAsync", address, pinned, 4, UPLOAD, stream)
    graph = finished(cuda, stream)
    assert cuda.read(address, stream) == SCRIBBLE
    for value in 1, 2:
        ctypes.c_int.from_address(pinned).value = value
        cuda.check("cudaGraphLaunch", graph, stream)
        assert cuda.read(address, stream) == value
    cuda.check("cudaFree", address)
    cuda.check("cudaGraphLaunch", graph, stream)
    assert cuda.call("cudaStreamSynchronize", stream) == Error.ILLEGAL_ADDRESS
    cuda.check("cudaGraphExecDestroy", graph)
    assert cuda.call("cudaGraphLaunch", graph, stream) == Error.INVALID_VALUE
    assert [fault.split(" (")[0].split(" 0x")[0] for fault in faults()] == [
        "700 a copy touches freed memory",
        "1 launch of the destroyed or null graph",
    ]


def test_a_launch_comes_after_the_previous_one_on_any_stream(cuda):
    address, other = cuda.allocate(), cuda.stream()
    stream = capturing(cuda)
    graph = finished(cuda, stream)
    cuda.fill(address, 1, stream)
    cuda.check("cudaGraphLaunch", graph, stream)
    cuda.check("cudaGraphLaunch", graph, other)
    assert cuda.read(address, other) == 1


@pytest.mark.parametrize("capture_mode", MODES)
@pytest.mark.parametrize("thread_mode", MODES)
@pytest.mark.parametrize("is_own_thread", [True, False])
def test_an_allocation_in_each_mode(cuda, capture_mode, thread_mode, is_own_thread):
    def allocate():
        mode = ctypes.c_int(thread_mode)
        cuda.check("cudaThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        status = allocation_status(cuda)
        cuda.check("cudaThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        assert mode.value == thread_mode
        return status

    modes = {capture_mode, thread_mode}
    is_forbidden = RELAXED not in modes if is_own_thread else modes == {GLOBAL}
    stream = capturing(cuda, capture_mode)
    statuses = allocate() if is_own_thread else in_another_thread(allocate), cuda.end_capture(stream)[0]
    assert statuses == ((Error.CAPTURE_UNSUPPORTED, Error.CAPTURE_INVALIDATED) if is_forbidden else (0, 0))


@pytest.mark.parametrize(
    "name",
    [
        "cudaFree",
        "cudaFreeHost",
        "cudaMallocHost",
        "cudaStreamSynchronize",
        "cudaStreamQuery",
        "cudaEventSynchronize",
        "cudaEventQuery",
    ],
)
@pytest.mark.parametrize("mode", [GLOBAL, THREAD_LOCAL])
def test_the_other_unsafe_calls_from_another_thread(cuda, faults, name, mode):
    arguments = {
        "cudaFree": [cuda.allocate()],
        "cudaFreeHost": [cuda.get("cudaMallocHost", 4)],
        "cudaMallocHost": [ctypes.byref(ctypes.c_void_p()), 4],
    }.get(name, [cuda.stream() if "Stream" in name else cuda.record(cuda.stream())])
    stream = capturing(cuda, mode)
    statuses = in_another_thread(cuda.call, name, *arguments), cuda.end_capture(stream)[0], len(faults())
    assert statuses == ((Error.CAPTURE_UNSUPPORTED, Error.CAPTURE_INVALIDATED, 1) if mode == GLOBAL else (0, 0, 0))


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("cudaDeviceSynchronize", Error.CAPTURE_UNSUPPORTED),
        ("cudaStreamSynchronize", Error.CAPTURE_UNSUPPORTED),
        ("cudaStreamQuery", Error.CAPTURE_UNSUPPORTED),
        ("cudaEventSynchronize", Error.CAPTURED_EVENT),
        ("cudaEventQuery", Error.CAPTURED_EVENT),
    ],
)
def test_no_mode_allows_a_wait_for_what_is_being_captured(cuda, faults, name, error):
    address = cuda.allocate()
    stream = capturing(cuda, RELAXED)
    status = in_another_thread(cuda.call, name, cuda.record(stream) if "Event" in name else stream)
    later = cuda.fill(address, 1, stream)
    assert (status, later, cuda.end_capture(stream)) == (error, Error.CAPTURE_INVALIDATED, INVALIDATED)
    assert len(faults()) == 1
    cuda.fill(address, 2, stream)
    assert cuda.read(address, stream) == 2


@pytest.mark.parametrize("is_blocking", [True, False])
def test_the_legacy_stream_is_unusable_while_a_blocking_one_is_captured(cuda, is_blocking):
    address, status = cuda.allocate(), ctypes.c_int()
    expected = Error.CAPTURE_IMPLICIT if is_blocking else Error.NONE
    stream = capturing(cuda, RELAXED, is_blocking=is_blocking)
    assert cuda.call("cudaStreamIsCapturing", LEGACY, ctypes.byref(status)) == expected
    assert cuda.fill(address, 1, stream) == Error.NONE  # asking has done no harm
    assert cuda.fill(address, 1, LEGACY) == expected
    assert cuda.end_capture(stream)[0] == (Error.CAPTURE_INVALIDATED if is_blocking else Error.NONE)


def test_which_streams_can_begin_a_capture(cuda):
    statuses = [cuda.call("cudaStreamBeginCapture", stream, GLOBAL) for stream in (LEGACY, PER_THREAD, PER_THREAD)]
    assert statuses == [Error.CAPTURE_UNSUPPORTED, Error.NONE, Error.ILLEGAL_STATE]
    assert [cuda.end_capture(PER_THREAD)[0] for _ in range(2)] == [Error.NONE, Error.ILLEGAL_STATE]


@pytest.mark.parametrize("mode", MODES)
def test_only_a_relaxed_capture_may_end_in_another_thread(cuda, mode):
    status, _ = in_another_thread(cuda.end_capture, capturing(cuda, mode))
    assert status == (Error.NONE if mode == RELAXED else Error.CAPTURE_WRONG_THREAD)


def test_a_capture_cannot_depend_on_work_outside_it(cuda):
    event = cuda.record(cuda.stream())
    stream = capturing(cuda)
    status = cuda.call("cudaStreamWaitEvent", stream, event, 0)
    assert (status, cuda.end_capture(stream)) == (Error.CAPTURE_ISOLATION, INVALIDATED)


def test_two_captures_cannot_merge(cuda):
    one, other = capturing(cuda), capturing(cuda)
    status = cuda.call("cudaStreamWaitEvent", one, cuda.record(other), 0)
    assert (status, cuda.end_capture(one), cuda.end_capture(other)) == (Error.CAPTURE_MERGE, INVALIDATED, INVALIDATED)


class TestAFork:
    @pytest.fixture(autouse=True)
    def fork(self, cuda):
        self.source, self.target, self.branch = cuda.allocate(), cuda.allocate(), cuda.stream()
        self.origin = capturing(cuda)
        cuda.fill(self.source, 1, self.origin)
        cuda.check("cudaStreamWaitEvent", self.branch, cuda.record(self.origin), 0)
        cuda.check("cudaMemcpyAsync", self.target, self.source, 4, ON_DEVICE, self.branch)

    def test_is_part_of_the_graph(self, cuda):
        cuda.check("cudaStreamWaitEvent", self.origin, cuda.record(self.branch), 0)
        graph = finished(cuda, self.origin)
        assert cuda.read(self.target, self.branch) == SCRIBBLE
        cuda.check("cudaGraphLaunch", graph, self.origin)
        assert cuda.read(self.target, self.origin) == 1

    def test_must_be_joined(self, cuda):
        assert cuda.end_capture(self.origin) == (Error.CAPTURE_UNJOINED, None)

    def test_cannot_end_the_capture(self, cuda):
        statuses = cuda.end_capture(self.branch), cuda.end_capture(self.origin)
        assert statuses == ((Error.CAPTURE_UNMATCHED, None), INVALIDATED)
