"""Reads and steers the simulated GPU from a process that runs on it. Also a pytest plugin. See docs/simulator.md."""

import contextlib
import ctypes
import dataclasses
import importlib.util
import itertools
import mmap
import os
import subprocess
import sys

_process = ctypes.CDLL(None) if sys.platform == "linux" else None
IS_ACTIVE = hasattr(_process, "sim_counters")


@dataclasses.dataclass
class Cost:
    """What all threads have asked of the device, in the order of the simulator's `Counter`."""

    device_waits: int = 0
    stream_waits: int = 0
    event_waits: int = 0
    blocking_copies: int = 0
    uploads: int = 0
    downloads: int = 0
    device_copies: int = 0
    allocations: int = 0
    pinned_allocations: int = 0
    frees: int = 0
    kernels: int = 0
    graph_launches: int = 0
    faults: int = 0

    @property
    def host_waits(self):
        return self.device_waits + self.stream_waits + self.event_waits + self.blocking_copies


@contextlib.contextmanager
def counted():
    """Yield a `Cost`, which holds the cost of the block once that has ended."""
    cost, fields = Cost(), dataclasses.fields(Cost)
    counters = (ctypes.c_long * len(fields)).in_dll(_process, "sim_counters")
    before = list(counters)
    try:
        yield cost
    finally:
        for field, start, end in zip(fields, before, counters):
            setattr(cost, field.name, end - start)


def device_bytes(device=0):
    """Return how many bytes of that GPU are allocated. What a library's pool holds in reserve is among them."""
    return ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(("sim_device_bytes", _process))(device)


def pinned_bytes():
    """Return how many bytes of the host's memory are pinned."""
    return ctypes.CFUNCTYPE(ctypes.c_size_t)(("sim_pinned_bytes", _process))()


def kernel_patterns():
    """Return the patterns by which the simulator recognises kernels."""
    pattern = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)(("sim_kernel_pattern", _process))
    return [text.decode() for text in itertools.takewhile(bool, map(pattern, itertools.count()))]


def redirect_cupy():
    """Point the CUDA runtime that CuPy links statically at the simulator, and return the module `cupy`."""
    import cupy
    from cupy_backends.cuda.api import runtime

    path = os.path.realpath(runtime.__file__)
    with open("/proc/self/maps") as maps:
        base = next(int(line.split("-")[0], 16) for line in maps if path in line)
    simulator = ctypes.CDLL("libcuda.so.1")
    for line in subprocess.check_output(["nm", "--defined-only", path], text=True, timeout=60).splitlines():
        offset, kind, name = line.split()
        if kind == "t" and name.startswith("cuda") and hasattr(simulator, name):
            address, target = base + int(offset, 16), ctypes.cast(getattr(simulator, name), ctypes.c_void_p).value
            _write_jump(address, target)
    return cupy


def _write_jump(address, target):
    code = b"\x48\xb8" + target.to_bytes(8, "little") + b"\xff\xe0"  # mov rax, target; jmp rax
    everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    _process.mprotect(ctypes.c_void_p(address & -mmap.PAGESIZE), 2 * mmap.PAGESIZE, everything)
    ctypes.memmove(address, code, len(code))


def pytest_configure():
    if not IS_ACTIVE:
        return
    if importlib.util.find_spec("cupy"):
        redirect_cupy()
    if importlib.util.find_spec("torch"):
        _compare_and_convert_on_the_host()


def _compare_and_convert_on_the_host():
    """Move to the host what tests use only to set up or to assert, and the simulator has no kernel for."""
    import torch

    plain_to = torch.Tensor.to

    def to(self, *arguments, **options):
        types = [str(argument) for argument in arguments if isinstance(argument, torch.dtype)]
        if self.is_cuda and any("float8" in name or "bfloat16" in name for name in types):
            return plain_to(plain_to(self.cpu(), *arguments, **options), self.device)
        return plain_to(self, *arguments, **options)

    torch.Tensor.to = to
    torch.Tensor.unique = lambda self: torch.unique(self.cpu())
    torch.Tensor.equal = lambda self, other: self.device == other.device and torch.equal(self.cpu(), other.cpu())
