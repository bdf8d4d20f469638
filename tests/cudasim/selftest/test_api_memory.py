"""The mistakes with memory that the simulator catches, each made on purpose, and what it counts."""

import ctypes
import dataclasses

import pytest

from support.raw_cuda import ANY_DIRECTION, DOWNLOAD, GLOBAL, LEGACY, ON_DEVICE, SCRIBBLE, UPLOAD, Error
from support.simulated_gpu import Cost, counted, device_bytes, pinned_bytes


def illegal_access(cuda, faults):
    """Return the message of the one fault that a wait for the device finds."""
    assert faults() == []
    assert cuda.call("cudaDeviceSynchronize") == Error.ILLEGAL_ADDRESS
    (fault,) = faults()
    return fault


def test_a_use_after_free(cuda, faults):
    freed = cuda.allocate()
    cuda.check("cudaFree", freed)
    assert cuda.allocate() != freed
    cuda.fill(freed, 1, LEGACY)
    assert illegal_access(cuda, faults).startswith("700 a kernel touches freed memory")


def test_a_free_waits_for_the_work_before_it(cuda, faults):
    source, target, stream = cuda.allocate(), cuda.allocate(), cuda.stream()
    cuda.fill(source, 1, stream)
    cuda.check("cudaMemcpyAsync", target, source, 4, ON_DEVICE, stream)
    cuda.check("cudaFree", source)
    assert (cuda.read(target), faults()) == (1, [])


def test_a_double_free_and_a_free_inside_an_allocation(cuda, faults):
    address = cuda.allocate(2)
    statuses = [cuda.call("cudaFree", address + offset) for offset in (4, 0, 0)]
    assert (statuses, len(faults())) == ([Error.INVALID_VALUE, Error.NONE, Error.INVALID_VALUE], 2)


@pytest.mark.parametrize("work", ["kernel", "memset", "copy to", "copy from"])
def test_an_overrun(cuda, faults, work):
    short, long = cuda.allocate(3), cuda.allocate(4)
    if work == "kernel":
        cuda.fill(short, 1, LEGACY, count=4)
    elif work == "memset":
        cuda.check("cudaMemset", short + 12, 0, 1)
    else:
        cuda.check("cudaMemcpy", *((short, long) if work == "copy to" else (long, short)), 13, ON_DEVICE)
    assert "memory past an allocation" in illegal_access(cuda, faults)


def test_a_kernel_on_pageable_memory(cuda, faults):
    value = ctypes.c_int(0)
    cuda.fill(ctypes.addressof(value), 1, LEGACY)
    assert "pageable host memory" in illegal_access(cuda, faults)
    assert value.value == 0


def test_a_kernel_on_the_memory_of_another_device(cuda, faults):
    address = cuda.allocate()
    cuda.check("cudaSetDevice", 1)
    cuda.fill(address, 1, LEGACY)
    assert "another device's memory" in illegal_access(cuda, faults)


def test_a_copy_may_cross_devices(cuda, faults):
    source = cuda.allocate()
    cuda.fill(source, 7, LEGACY)
    cuda.check("cudaDeviceSynchronize")
    cuda.check("cudaSetDevice", 1)
    target = cuda.allocate()
    cuda.check("cudaMemcpyPeerAsync", target, 1, source, 0, 4, LEGACY)
    assert (cuda.read(target, LEGACY), faults()) == (7, [])


def test_an_illegal_access_fails_every_later_wait(cuda):
    cuda.fill(cuda.allocate(), 1, LEGACY, count=2)
    stream = cuda.stream()
    calls = [
        ("cudaDeviceSynchronize",),
        ("cudaGetLastError",),
        ("cudaStreamSynchronize", stream),
        ("cudaGetLastError",),
    ]
    assert [cuda.call(*call) for call in calls] == [Error.ILLEGAL_ADDRESS] * 4


def test_a_copy_in_the_wrong_direction(cuda, faults):
    on_host = ctypes.byref(ctypes.c_int())
    assert cuda.call("cudaMemcpy", on_host, cuda.allocate(), 4, UPLOAD) == Error.INVALID_VALUE
    assert len(faults()) == 1


def test_a_copy_of_rows(cuda):
    source, target, address = (ctypes.c_int * 6)(*range(6)), (ctypes.c_int * 4)(), cuda.allocate(4)
    cuda.check("cudaMemcpy2DAsync", address, 8, source, 12, 8, 2, UPLOAD, LEGACY)
    cuda.check("cudaMemcpy", target, address, 16, DOWNLOAD)
    assert list(target) == [0, 1, 3, 4]


def test_pinned_memory_is_read_and_written_late(cuda):
    address, stream, pinned = cuda.allocate(), cuda.stream(), cuda.get("cudaMallocHost", 8)
    values = (ctypes.c_int * 2).from_address(pinned)
    values[:] = 1, 0
    cuda.check("cudaMemcpyAsync", address, pinned, 4, UPLOAD, stream)
    cuda.check("cudaMemcpyAsync", pinned + 4, address, 4, DOWNLOAD, stream)
    values[0] = 2
    assert list(values) == [2, 0]
    cuda.check("cudaStreamSynchronize", stream)
    assert list(values) == [2, 2]


def test_pageable_memory_is_read_at_once_but_arrives_late(cuda):
    address, value = cuda.allocate(), ctypes.c_int(1)
    cuda.check("cudaMemcpy", address, ctypes.byref(value), 4, UPLOAD)
    value.value = 2
    assert (cuda.read(address), cuda.read(address, LEGACY)) == (SCRIBBLE, 1)


def test_a_full_device(cuda, faults, monkeypatch):
    megabytes = (device_bytes() >> 20) + 2
    monkeypatch.setenv("SIM_MEGABYTES", str(megabytes))
    free, total, address = (ctypes.c_size_t() for _ in range(3))
    cuda.check("cudaMemGetInfo", ctypes.byref(free), ctypes.byref(total))
    assert free.value == (megabytes << 20) - device_bytes() < total.value
    everything = cuda.get("cudaMalloc", free.value)
    assert cuda.call("cudaMalloc", ctypes.byref(address), 1) == Error.OUT_OF_MEMORY
    assert [cuda.call("cudaGetLastError") for _ in range(2)] == [Error.OUT_OF_MEMORY, Error.NONE]
    cuda.check("cudaFree", everything)
    assert (cuda.call("cudaMalloc", ctypes.byref(address), 1), faults()) == (Error.NONE, [])


def test_the_bytes_in_use(cuda):
    def in_use():
        return device_bytes(0), device_bytes(1), pinned_bytes()

    before = in_use()
    cuda.check("cudaSetDevice", 1)
    address, pinned = cuda.get("cudaMalloc", 100), cuda.get("cudaMallocHost", 30)
    assert [now - then for now, then in zip(in_use(), before)] == [0, 100, 30]
    cuda.check("cudaFree", address)
    cuda.check("cudaFreeHost", pinned)
    assert in_use() == before


def test_each_count(cuda):
    stream, address, other, spare = cuda.stream(), cuda.allocate(), cuda.allocate(), cuda.allocate()
    event, pinned, pageable = cuda.record(stream), cuda.get("cudaMallocHost", 4), ctypes.byref(ctypes.c_int())
    answer = ctypes.byref(ctypes.c_void_p())
    cuda.check("cudaStreamBeginCapture", stream, GLOBAL)
    cuda.fill(address, 1, stream)
    graph = cuda.get("cudaGraphInstantiate", cuda.end_capture(stream)[1], 0)
    calls = [
        (Cost(device_waits=1), "cudaDeviceSynchronize"),
        (Cost(device_waits=1), "cuCtxSynchronize"),
        (Cost(stream_waits=1), "cudaStreamSynchronize", stream),
        (Cost(event_waits=1), "cudaEventSynchronize", event),
        (Cost(), "cudaEventQuery", event),
        (Cost(), "cudaStreamWaitEvent", LEGACY, event, 0),
        (Cost(uploads=1), "cudaMemcpyAsync", address, pinned, 4, UPLOAD, stream),
        (Cost(uploads=1), "cudaMemcpyAsync", address, pageable, 4, UPLOAD, stream),
        (Cost(uploads=1, blocking_copies=1), "cudaMemcpy", address, pinned, 4, UPLOAD),
        (Cost(downloads=1), "cuMemcpyAsync", pinned, address, 4, stream),
        (Cost(downloads=1, blocking_copies=1), "cudaMemcpyAsync", pageable, address, 4, DOWNLOAD, stream),
        (Cost(device_copies=1), "cudaMemcpy", other, address, 4, ANY_DIRECTION),
        (Cost(allocations=1), "cuMemAlloc_v2", answer, 4),
        (Cost(pinned_allocations=1), "cudaHostAlloc", answer, 4, 0),
        (Cost(frees=1), "cudaFree", spare),
        (Cost(graph_launches=1), "cudaGraphLaunch", graph, stream),
        (Cost(faults=1), "cudaDeviceReset"),
    ]
    for expected, *call in calls:
        with counted() as cost:
            cuda.call(*call)
        assert cost == expected, call
    with counted() as cost:
        cuda.fill(address, 1, stream)
    assert cost == Cost(kernels=1)
    every = [dataclasses.astuple(expected) for expected in (cost, *(call[0] for call in calls))]
    assert all(map(any, zip(*every))), "a field of Cost is not tested"
