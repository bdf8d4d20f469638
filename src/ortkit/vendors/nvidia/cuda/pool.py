"""`Pool`: device memory that is kept for reuse, as allocating from CUDA is slow and freeing waits for the device.

It serves what ONNX Runtime's own pool can't, since Python reaches that one only through the outputs of a run.
"""

from __future__ import annotations

import collections
import contextlib
import sys
import threading

from ortkit.vendors.nvidia.cuda import driver
from ortkit.vendors.nvidia.cuda.gpus import Gpu

_SMALLEST, _LARGEST_SMALL, _SLAB = 512, 1 << 20, 2 << 20


class _Segment:
    """One allocation from CUDA."""

    address = 0

    def __init__(self, gpu: Gpu, size: int) -> None:
        self._gpu, self.size = gpu, size
        with gpu:
            self.address = driver.allocate(size)

    def __del__(self) -> None:
        if self.address and not sys.is_finalizing():
            with contextlib.suppress(driver.CudaError), self._gpu:
                driver.free(self.address)


_Chunk = tuple[_Segment, int]
"""An address, and the segment that it is in."""


class Block:
    """Memory that goes back to its pool when this object ends. Later users must be ordered after the earlier ones."""

    def __init__(self, chunk: _Chunk, free_list: list[_Chunk]) -> None:
        self._chunk, self._free_list, self.address = chunk, free_list, chunk[1]

    def __del__(self) -> None:
        self._free_list.append(self._chunk)  # with no lock, as the collector may run this inside `allocate`


class Pool:
    """A caching allocator. Small blocks are cut from slabs in powers of two, and a large one is an allocation."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._lock = gpu, threading.RLock()
        self._small: dict[int, list[_Chunk]] = collections.defaultdict(list)
        self._large: list[_Chunk] = []
        self._slab: _Segment | None = None
        self._used = 0

    def allocate(self, size: int) -> Block:
        with self._gpu, self._lock:
            return self._small_block(size) if size <= _LARGEST_SMALL else self._large_block(size)

    def trim(self) -> None:
        """Gives the unused large blocks back to CUDA."""
        with self._gpu, self._lock:
            self._large.clear()

    def _small_block(self, size: int) -> Block:
        size = max(1 << (size - 1).bit_length(), _SMALLEST)
        unused = self._small[size]
        if unused:
            return Block(unused.pop(), unused)
        if self._slab is None or self._used + size > _SLAB:
            self._slab, self._used = _Segment(self._gpu, _SLAB), 0
        self._used += size
        return Block((self._slab, self._slab.address + self._used - size), unused)

    def _large_block(self, size: int) -> Block:
        chunk = min((one for one in self._large if one[0].size >= size), key=lambda one: one[0].size, default=None)
        if chunk:
            self._large.remove(chunk)
            return Block(chunk, self._large)
        self._large.clear()  # all are too small, as those of a cache that has grown
        segment = _Segment(self._gpu, size)
        return Block((segment, segment.address), self._large)
