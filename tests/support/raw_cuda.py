"""Calls the simulator's C functions directly, for the tests of the simulator itself."""

import concurrent.futures
import ctypes
import enum

LEGACY, PER_THREAD = 1, 2
"""The handles of the two default streams."""
UPLOAD, DOWNLOAD, ON_DEVICE, ANY_DIRECTION = 1, 2, 3, 4
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
"""The modes of a capture, and of a thread."""
SCRIBBLE = -1
"""What an int in device memory is before anything has written it."""


class Error(enum.IntEnum):
    NONE = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    DEVICES_UNAVAILABLE = 46
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_CONTEXT = 201
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    NOT_SUPPORTED = 801
    CAPTURE_UNSUPPORTED = 900
    CAPTURE_INVALIDATED = 901
    CAPTURE_MERGE = 902
    CAPTURE_UNMATCHED = 903
    CAPTURE_UNJOINED = 904
    CAPTURE_ISOLATION = 905
    CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907
    CAPTURE_WRONG_THREAD = 908


class _Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


def in_another_thread(function, *arguments):
    """Return what the function returns in a new thread."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result(timeout=60)


class Cuda:
    """Addresses and handles are ints. The memory that the tests use holds C ints."""

    def __init__(self):
        self._library = ctypes.CDLL("libcuda.so.1")

    def call(self, name, *arguments):
        """Return a function's status."""
        wide = [ctypes.c_int64(argument) if isinstance(argument, int) else argument for argument in arguments]
        return self._library[name](*wide)

    def check(self, name, *arguments):
        status = self.call(name, *arguments)
        assert status == Error.NONE, f"{name} returned {status}"

    def get(self, name, *arguments):
        """Return what a function writes to its first parameter."""
        answer = ctypes.c_uint64()
        self.check(name, ctypes.byref(answer), *arguments)
        return answer.value

    def allocate(self, count=1):
        return self.get("cudaMalloc", 4 * count)

    def stream(self, is_blocking=False):
        return self.get("cudaStreamCreateWithFlags", int(not is_blocking))

    def record(self, stream):
        """Return a new event that is recorded on the stream."""
        event = self.get("cudaEventCreate")
        self.check("cudaEventRecord", event, stream)
        return event

    def launch(self, name, stream, *arguments):
        """Register a kernel as nvcc's code would, launch it, and return the status."""
        stub = ctypes.create_string_buffer(name.encode())
        self.call("__cudaRegisterFunction", None, stub, None, stub)
        pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        return self.call("cudaLaunchKernel", stub, _Dim3(1, 1, 1), _Dim3(1, 1, 1), pointers, 0, stream)

    def fill(self, address, value, stream, count=1):
        """Launch ONNX Runtime's kernel that fills memory, and return the status."""
        return self.launch("_Fill<int>", stream, ctypes.c_void_p(address), ctypes.c_int(value), ctypes.c_int(count))

    def read(self, address, stream=None):
        """Return an int after the stream's work or, with no stream, as it is now."""
        value = ctypes.c_int()
        self.check("cudaMemcpyAsync", ctypes.byref(value), address, 4, DOWNLOAD, stream or self.stream())
        return value.value

    def end_capture(self, stream):
        """Return the status, and the graph or None."""
        graph = ctypes.c_void_p()
        return self.call("cudaStreamEndCapture", stream, ctypes.byref(graph)), graph.value
