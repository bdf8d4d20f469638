"""Reads the GPU code that nvcc embeds in a library.

The section is a run of containers, one for each source file, and a container holds one entry for each
target. Headers are never compressed, so only they are read.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

_MAGIC = b"\x50\xed\x55\xba"
_WINDOW = 1024
_CONTAINER = struct.Struct("<4s2xHQ")  # magic, header size, size of the entries
_ENTRY = struct.Struct("<H2xIQ8x2xHI8xQ")  # kind, header size, payload size, ISA major, architecture, flags
_KIND_PREFIXES = {1: "compute", 2: "sm"}
_FLAG_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}
_CUDA_AHEAD_OF_PTX = 4  # PTX 7 came with CUDA 11, 8 with 12, 9 with 13


class Entry(NamedTuple):
    target: str
    """As nvcc names it: `sm_86` or `sm_90a` for machine code, `compute_90` for PTX."""
    cuda_major: int | None
    """The compiler's release, which only PTX reveals."""


def entries(file: BinaryIO, start: int, end: int) -> Iterator[Entry]:
    """Yields every entry between two offsets, up to the first malformed one.

    The headers lie scattered over hundreds of megabytes, where small reads are far cheaper than page faults.
    """

    def read(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(max(min(size, end - offset), 0))

    while len(window := read(start, _WINDOW)) >= _CONTAINER.size:
        if not window.startswith(_MAGIC):  # padding
            start += window.index(_MAGIC) if _MAGIC in window else len(window) - len(_MAGIC) + 1
            continue
        _, header_size, size = _CONTAINER.unpack_from(window)
        start += max(header_size, _CONTAINER.size)
        container_end = min(start + size, end)
        while start < container_end and len(header := read(start, _ENTRY.size)) == _ENTRY.size:
            kind, header_size, payload_size, isa_major, architecture, flags = _ENTRY.unpack(header)
            if header_size < _ENTRY.size:
                return
            if kind in _KIND_PREFIXES:
                yield _entry(kind, isa_major, architecture, flags)
            start += header_size + payload_size
        start = container_end


@functools.lru_cache(maxsize=256)  # thousands of entries share a dozen targets
def _entry(kind: int, isa_major: int, architecture: int, flags: int) -> Entry:
    prefix = _KIND_PREFIXES[kind]
    suffix = next((letter for flag, letter in _FLAG_SUFFIXES.items() if flags & flag), "")
    return Entry(f"{prefix}_{architecture}{suffix}", isa_major + _CUDA_AHEAD_OF_PTX if prefix == "compute" else None)


def targets(found: Iterable[Entry]) -> tuple[str, ...]:
    """Returns the distinct targets: machine code, then PTX, each oldest first."""
    names = {entry.target for entry in found}
    return tuple(sorted(names, key=lambda name: (name.startswith("compute"), len(name.rstrip("af")), name)))
