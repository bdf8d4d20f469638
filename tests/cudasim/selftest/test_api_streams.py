"""Work runs as late as CUDA's manual allows, and no later. Also contexts, and what the simulator refuses to launch."""

import ctypes

import pytest

from support.raw_cuda import LEGACY, ON_DEVICE, PER_THREAD, SCRIBBLE, Error, in_another_thread


@pytest.fixture
def address(cuda):
    return cuda.allocate()


def test_a_missing_wait_gives_a_stale_value(cuda, address):
    writer, reader = cuda.stream(), cuda.stream()
    cuda.fill(address, 1, writer)
    assert cuda.read(address, reader) == SCRIBBLE
    cuda.check("cudaStreamWaitEvent", reader, cuda.record(writer), 0)
    assert cuda.read(address, reader) == 1


def test_a_wait_for_the_device_runs_unordered_streams_in_the_worst_order(cuda, address):
    copy = cuda.allocate()
    cuda.fill(address, 1, cuda.stream())
    cuda.check("cudaMemcpyAsync", copy, address, 4, ON_DEVICE, cuda.stream())
    cuda.check("cudaDeviceSynchronize")
    assert (cuda.read(address), cuda.read(copy)) == (1, SCRIBBLE)


def test_a_wait_for_one_device_leaves_the_other_alone(cuda, address):
    cuda.fill(address, 1, LEGACY)
    cuda.check("cudaSetDevice", 1)
    cuda.check("cudaDeviceSynchronize")
    assert cuda.read(address, LEGACY) == SCRIBBLE


def test_a_wait_is_for_the_recording_of_that_moment(cuda, address):
    writer, reader = cuda.stream(), cuda.stream()
    cuda.fill(address, 1, writer)
    event = cuda.record(writer)
    cuda.check("cudaStreamWaitEvent", reader, event, 0)
    cuda.fill(address, 2, writer)
    cuda.check("cudaEventRecord", event, writer)
    assert cuda.read(address, reader) == 1
    cuda.check("cudaEventSynchronize", event)
    assert cuda.read(address) == 2


@pytest.mark.parametrize("query", ["cudaStreamQuery", "cudaEventQuery"])
def test_a_loop_of_queries_ends(cuda, address, query):
    stream = cuda.stream()
    for value in 1, 2:
        cuda.fill(address, value, stream)
    handle = stream if query == "cudaStreamQuery" else cuda.record(stream)
    assert [cuda.call(query, handle) for _ in range(3)] == [Error.NOT_READY, Error.NOT_READY, Error.NONE]
    assert cuda.read(address) == 2


def test_only_finished_events_with_timing_have_a_time_between_them(cuda, address):
    start, untimed = cuda.record(LEGACY), cuda.get("cudaEventCreateWithFlags", 2)
    cuda.fill(address, 1, LEGACY)
    cuda.check("cudaEventRecord", untimed, LEGACY)
    end, time = cuda.record(LEGACY), ctypes.byref(ctypes.c_float())
    assert cuda.call("cudaEventElapsedTime", time, start, end) == Error.NOT_READY
    cuda.check("cudaEventSynchronize", end)
    statuses = [cuda.call("cudaEventElapsedTime", time, start, event) for event in (end, untimed)]
    assert statuses == [Error.NONE, Error.INVALID_HANDLE]


def test_a_host_function_runs_in_its_turn(cuda):
    stream, seen = cuda.stream(), []
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(seen.append)
    cuda.check("cudaLaunchHostFunc", stream, function, 5)
    assert seen == []
    cuda.check("cudaStreamSynchronize", stream)
    assert seen == [5]


KINDS = ["null", "legacy", "per-thread", "blocking", "non-blocking"]


@pytest.mark.parametrize("first", KINDS)
@pytest.mark.parametrize("second", KINDS)
def test_the_legacy_stream_is_ordered_with_all_but_non_blocking_ones(cuda, address, first, second):
    def stream_of(kind):
        special = {"null": 0, "legacy": LEGACY, "per-thread": PER_THREAD}
        return special[kind] if kind in special else cuda.stream(is_blocking=kind == "blocking")

    kinds = {first, second}
    is_ordered = kinds == {"per-thread"} or (kinds & {"null", "legacy"} and "non-blocking" not in kinds)
    cuda.fill(address, 1, stream_of(first))
    cuda.check("cudaEventSynchronize", cuda.record(stream_of(second)))
    assert cuda.read(address) == (1 if is_ordered else SCRIBBLE)


def test_a_wait_in_the_legacy_stream_orders_blocking_streams_with_each_other(cuda, address):
    writer, reader = cuda.stream(is_blocking=True), cuda.stream(is_blocking=True)
    cuda.fill(address, 1, writer)
    cuda.check("cudaStreamWaitEvent", LEGACY, cuda.record(cuda.stream()), 0)
    assert cuda.read(address, reader) == 1


def test_each_thread_and_device_has_its_own_per_thread_stream(cuda, address):
    cuda.fill(address, 1, PER_THREAD)
    assert in_another_thread(cuda.read, address, PER_THREAD) == SCRIBBLE
    cuda.check("cudaSetDevice", 1)
    assert cuda.read(address, PER_THREAD) == SCRIBBLE
    cuda.check("cudaSetDevice", 0)
    assert cuda.read(address, PER_THREAD) == 1


def test_a_stream_of_another_device(cuda, address, faults):
    stream = cuda.stream()
    cuda.fill(address, 1, stream)
    own_event = cuda.record(stream)
    cuda.check("cudaSetDevice", 1)
    assert cuda.fill(address, 2, stream) == Error.INVALID_HANDLE
    assert cuda.call("cudaEventRecord", cuda.get("cudaEventCreate"), stream) == Error.INVALID_HANDLE
    assert cuda.call("cuEventRecord", own_event, LEGACY) == Error.INVALID_HANDLE
    cuda.check("cudaEventRecord", own_event, stream)
    cuda.check("cudaStreamWaitEvent", LEGACY, own_event, 0)
    assert (cuda.read(address, LEGACY), len(faults())) == (1, 3)


def test_a_destroyed_stream_finishes_its_work_and_takes_no_more(cuda, address, faults):
    stream = cuda.stream()
    cuda.fill(address, 1, stream)
    event = cuda.record(stream)
    cuda.check("cudaStreamDestroy", stream)
    assert cuda.fill(address, 2, stream) == Error.INVALID_HANDLE
    cuda.check("cudaEventSynchronize", event)
    cuda.check("cudaEventDestroy", event)
    assert cuda.call("cudaEventQuery", event) == Error.INVALID_HANDLE
    assert (cuda.read(address), len(faults())) == (1, 2)


def test_each_thread_has_a_stack_of_contexts(cuda):
    first, second = (cuda.get("cuDevicePrimaryCtxRetain", device) for device in range(2))

    def steps():
        def current_after(*call):
            cuda.check(*call)
            return cuda.get("cuCtxGetCurrent")

        assert cuda.get("cuCtxGetCurrent") == 0
        assert cuda.call("cuCtxSynchronize") == cuda.call("cuCtxPopCurrent_v2", None) == Error.INVALID_CONTEXT
        assert current_after("cudaFree", None) == first
        assert (current_after("cuCtxPushCurrent_v2", second), cuda.get("cudaGetDevice")) == (second, 1)
        assert current_after("cuCtxPushCurrent_v2", second) == second
        assert current_after("cudaSetDevice", 0) == first  # in place of the top
        assert current_after("cuCtxSetCurrent", None) == second  # a pop
        assert [cuda.get("cuCtxPopCurrent_v2") for _ in range(2)] == [second, first]
        return cuda.get("cuCtxGetCurrent")

    cuda.check("cudaSetDevice", 1)
    assert (in_another_thread(steps), cuda.get("cuCtxGetCurrent")) == (0, second)


def test_contexts_that_are_never_popped(cuda, faults):
    context = cuda.get("cuCtxGetCurrent")
    statuses = in_another_thread(lambda: [cuda.call("cuCtxPushCurrent_v2", context) for _ in range(65)])
    assert (statuses[-2:], len(faults())) == ([Error.NONE, Error.OUT_OF_MEMORY], 1)


def test_the_driver_api_leaves_the_runtime_s_last_error_alone(cuda):
    assert cuda.call("cuDevicePrimaryCtxRetain", ctypes.byref(ctypes.c_void_p()), 2) == Error.INVALID_DEVICE
    assert cuda.call("cudaPeekAtLastError") == Error.NONE
    assert cuda.call("cudaSetDevice", 2) == cuda.call("cudaGetLastError") == Error.INVALID_DEVICE


@pytest.mark.parametrize("name", ["no_such_kernel", "_Fill<no_such_type>"])
def test_an_unknown_kernel(cuda, address, faults, capfd, name):
    assert cuda.launch(name, LEGACY, ctypes.c_void_p(address), ctypes.c_int(1), ctypes.c_int(1)) == Error.NOT_SUPPORTED
    assert faults() == [f"801 unimplemented kernel {name}"]
    assert name in capfd.readouterr().err


@pytest.mark.parametrize("name", ["cudaMallocManaged", "cuMemCreate", "cublasHgemm", "cudnnSoftmaxForward"])
def test_an_unknown_function(cuda, faults, name):
    assert (cuda.call(name), faults()) == (Error.NOT_SUPPORTED, [f"801 unimplemented {name}"])


@pytest.mark.parametrize("status", [209, 222, 0])
def test_kernels_fail_on_request_while_cublas_works(cuda, address, faults, monkeypatch, status):
    monkeypatch.setenv("SIM_KERNEL_ERROR", str(status))
    assert cuda.fill(address, 1, LEGACY) == cuda.call("cudaGetLastError") == status
    assert cuda.read(address, LEGACY) == SCRIBBLE
    zero, factor = ctypes.byref(ctypes.c_float(0)), cuda.allocate()
    cuda.check("cudaMemset", factor, 0, 4)
    cuda.check(
        "cublasSgemm_v2", cuda.get("cublasCreate_v2"), 0, 0, 1, 1, 1, zero, factor, 1, factor, 1, zero, address, 1
    )
    assert (cuda.read(address, LEGACY), faults()) == (0, [])
