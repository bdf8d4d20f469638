"""Reads glibc's index of libraries, /etc/ld.so.cache."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator

_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("<20sI24x")
_ENTRY = struct.Struct("<4xII4xQ")  # name, path, processor features


class Cache:
    """The content of the index. Like the loader, this takes a damaged one for an empty one."""

    def __init__(self, content: bytes) -> None:
        # Before glibc 2.32 a table in an older format comes first; offsets count from the newer one's header.
        table = self._table = content[max(content.find(_MAGIC), 0) :]
        count = _HEADER.unpack_from(table)[1] if len(table) >= _HEADER.size and table.startswith(_MAGIC) else 0
        end = _HEADER.size + count * _ENTRY.size
        entries = _ENTRY.iter_unpack(table[_HEADER.size : end]) if end <= len(table) else ()
        self._entries = [(name, path) for name, path, features in entries if not features]

    def paths(self, soname: str) -> list[str]:
        """Returns the paths that are listed for a soname, best first."""
        if os.fsencode(soname) not in self._table:  # far quicker than to look at each entry
            return []
        return [path for _, path in self.starting_with(soname + "\0")]

    def starting_with(self, *prefixes: str) -> Iterator[tuple[str, str]]:
        """Yields each soname that has one of the prefixes, with its path."""
        wanted, matches = tuple(map(os.fsencode, prefixes)), self._table.startswith
        return ((self._string(name), self._string(path)) for name, path in self._entries if matches(wanted, name))

    def _string(self, offset: int) -> str:
        return os.fsdecode(self._table[offset : max(self._table.find(b"\0", offset), offset)])
