"""Measures and trims the memory of this process, and reads and writes amounts of it."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import re
import sys
from collections.abc import Iterator

from ortkit.errors import InputError

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_PREFIXES = ("", "K", "M", "G", "T")
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*(?:([KMGT])I?)?B?", re.ASCII | re.IGNORECASE)


def parse_size(size: object) -> int:
    """Returns the bytes in a number or in text such as `2G`. A prefix is a power of 1024, as for Docker and Slurm."""
    if (found := _SIZE.fullmatch(str(size).strip())) and (
        count := int(float(found[1]) * 1024 ** _PREFIXES.index((found[2] or "").upper()))
    ):
        return count
    raise InputError(f"--max-memory must be a size such as 2G or 500M, not {size!r}")


def format_size(count: float) -> str:
    """Returns a number of bytes, rounded up, in the form that `parse_size` reads."""
    return f"{math.ceil(count / 2**20)}M" if count < 10 * 2**30 else f"{math.ceil(count / 2**30 * 10) / 10}G"


def resident() -> int:
    """Returns the bytes in memory now or, on macOS, at the most so far."""
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS, of which the third word is the working set
        ctypes.WinDLL("kernel32").K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return int(counters[2])
    if sys.platform == "linux":
        with open("/proc/self/statm", encoding="ascii") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def peak() -> int:
    """Returns the most bytes that were in memory so far on Linux, and 0 elsewhere."""
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        return next((1024 * int(line.split()[1]) for line in status if line.startswith(b"VmHWM:")), 0)
    return 0


def trim() -> None:
    """Gives freed memory back to the system, so that the peaks of two stages don't add up."""
    _ask_glibc("malloc_trim", 0)


@contextlib.contextmanager
def unfragmented() -> Iterator[None]:
    """Has each large block mapped by itself. In glibc's heap, small results pin the freed tensors around them.

    glibc can't be told to adapt its thresholds again, so they are left where that adaptation ends.
    """
    _ask_glibc("mallopt", _MMAP_THRESHOLD, 32 << 10)
    try:
        yield
    finally:
        _ask_glibc("mallopt", _MMAP_THRESHOLD, 32 << 20)
        _ask_glibc("mallopt", _TRIM_THRESHOLD, 64 << 20)


def _ask_glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux" and (call := getattr(ctypes.CDLL(None), function, None)):
        call(*arguments)
