"""Reads the parts of an ELF file that the dynamic loader reads."""

from __future__ import annotations

import mmap
import os
import stat
import struct
import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from operator import itemgetter
from typing import Any, NamedTuple

from ortkit.native import DamagedBinary, ForeignBinary, map_file

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_DYNAMIC = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_VERNEED = struct.Struct("<HHIII")
_VERNAUX = struct.Struct("<IHHII")
_VERDEF = struct.Struct("<HHHHIII")
_GNU_HASH = struct.Struct("<IIII")
_WORD = struct.Struct("<I")
_HALF = struct.Struct("<H")

_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_GNU_STACK = 1, 2, 3, 0x6474E551
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 4, 5, 6, 14, 15, 29
_DT_GNU_HASH, _DT_VERSYM, _DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB
_DT_VERDEF, _DT_VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
_PF_X, _DF_1_NODEFLIB, _STB_WEAK, _VER_FLG_WEAK = 1, 0x800, 2, 2
_MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le", 243: "riscv64", 258: "loongarch64"}
_ENCODING = sys.getfilesystemencoding()
_LONGEST_STRING = _LARGEST_TABLE = 1 << 16


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


class Elf:
    """A 64-bit little-endian ELF file, mapped for reading.

    Opening raises `OSError` if the file is out of reach. Any read raises `DamagedBinary` on bad content.
    """

    delayed: tuple[str, ...] = ()
    file_version: tuple[int, ...] = ()
    linker: tuple[int, ...] = ()

    def __init__(self, path: str) -> None:
        self.path = path
        self._addresses: dict[str, int | None] = {}
        self.data = _map(path)
        if self.data[:4] != b"\x7fELF":
            raise DamagedBinary("not an ELF file")
        identity, _, machine, _, _, segments_at, sections_at, _, _, _, segments, _, sections, names = self._read(
            _HEADER, 0
        )
        if identity[4:6] != b"\x02\x01":
            raise ForeignBinary("not built for a 64-bit little-endian machine")
        self.machine = _MACHINES.get(machine, f"machine {machine}")
        self._section_table = (sections_at, sections, names)
        self._segments = list(map(_Segment._make, self._array(_SEGMENT, segments_at, segments)))
        # The loader maps segments unchecked, and dies of SIGBUS when it touches a page beyond the end of the file.
        mapped = max((s.offset + s.file_size for s in self._segments if s.kind == _PT_LOAD), default=0)
        if mapped > len(self.data):
            raise DamagedBinary(f"cut short: {len(self.data):,} of at least {mapped:,} bytes")
        self._entries = list(self._dynamic_entries())
        self._tags = dict(self._entries)
        if _DT_STRTAB not in self._tags or _DT_SYMTAB not in self._tags:
            raise DamagedBinary("no usable dynamic section")
        self._strings = self._offset(self._tags[_DT_STRTAB])
        self.needed = tuple(self._name(value) for tag, value in self._entries if tag == _DT_NEEDED)
        self.soname = self._tag_name(_DT_SONAME)
        self.runpath = self._tag_name(_DT_RUNPATH)
        self.rpath = self._tag_name(_DT_RPATH) if self.runpath is None else None
        self.ignores_default_folders = bool(self._tags.get(_DT_FLAGS_1, 0) & _DF_1_NODEFLIB)

    @property
    def interpreter(self) -> str | None:
        """Returns the dynamic loader that an executable asks for."""
        return next((self._string(s.offset) for s in self._segments if s.kind == _PT_INTERP), None)

    @property
    def executable_stack(self) -> bool:
        return any(s.kind == _PT_GNU_STACK and s.flags & _PF_X for s in self._segments)

    @cached_property
    def defined_versions(self) -> frozenset[str]:
        names = (self._read(_WORD, at + first)[0] for at, (*_, first, _) in self._table(_DT_VERDEF, _VERDEF))
        return frozenset(map(self._name, names))

    def required_versions(self, soname: str) -> list[str]:
        """Returns the symbol versions, such as GLIBC_2.28, that the library `soname` must define."""
        return [version for _, source, version in self._version_needs if source == soname]

    @cached_property
    def imports(self) -> dict[str, list[str]]:
        """Returns the symbols that each library must define. Unversioned symbols name no library, and are left out."""
        imports: dict[str, list[str]] = {}
        if _DT_VERSYM not in self._tags:
            return imports
        sources = {index: source for index, source, _ in self._version_needs}
        count = self._end_of_undefined_symbols()
        symbols = self._array(_SYMBOL, self._offset(self._tags[_DT_SYMTAB]), count)
        versions = self._array(_HALF, self._offset(self._tags[_DT_VERSYM]), count)
        for (name, info, _, section, _, _), (version,) in zip(symbols, versions):
            if not section and version in sources and info >> 4 != _STB_WEAK:
                imports.setdefault(sources[version], []).append(self._name(name))
        return imports

    def defines(self, symbol: str) -> bool:
        if symbol not in self._addresses:
            self._addresses[symbol] = self._address_of(symbol)
        return self._addresses[symbol] is not None

    def symbol_bytes(self, symbol: str, count: int) -> bytes | None:
        """Returns the start of an exported function or constant."""
        address = self._address_of(symbol)
        if address is None:
            return None
        offset = self._offset(address)
        return self.data[offset : offset + count]

    def section(self, name: str) -> tuple[int, int] | None:
        """Returns where a section starts and ends. The loader needs no section table, so a lost one is no damage."""
        table, count, names_index = self._section_table
        if not count or names_index >= count or table + count * _SECTION.size > len(self.data):
            return None
        headers = list(self._array(_SECTION, table, count))
        wanted, names = name.encode() + b"\0", headers[names_index][4]
        for name_at, _, _, _, offset, size, *_ in headers:
            if self.data[names + name_at : names + name_at + len(wanted)] == wanted:
                return (offset, offset + size) if offset + size <= len(self.data) else None
        return None

    def constants(self) -> tuple[int, int]:
        """Returns the range that holds string literals: `.rodata`, or the whole file if that can't be told."""
        return self.section(".rodata") or (0, len(self.data))

    def _dynamic_entries(self) -> Iterator[tuple[int, int]]:
        for segment in self._segments:
            if segment.kind == _PT_DYNAMIC:
                table = self.data[segment.offset : segment.offset + min(segment.file_size, _LARGEST_TABLE)]
                yield from takewhile(itemgetter(0), _DYNAMIC.iter_unpack(table[: len(table) & -_DYNAMIC.size]))

    @cached_property
    def _version_needs(self) -> list[tuple[int, str, str]]:
        needs = []
        for at, (_, _, file, first, _) in self._table(_DT_VERNEED, _VERNEED):
            source, versions = self._name(file), (record for _, record in self._chain(at + first, _VERNAUX))
            needs += [
                (index, source, self._name(name)) for _, flags, index, name, _ in versions if not flags & _VER_FLG_WEAK
            ]
        return needs

    def _table(self, tag: int, layout: struct.Struct) -> Iterator[tuple[int, tuple[int, ...]]]:
        if tag in self._tags:
            yield from self._chain(self._offset(self._tags[tag]), layout)

    def _chain(self, offset: int, layout: struct.Struct) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yields linked records, whose last field is the distance to the next one, with their offsets."""
        for _ in range(1024):
            record = self._read(layout, offset)
            yield offset, record
            if not record[-1]:
                return
            offset += record[-1]
        raise DamagedBinary("a version table has no end")

    def _end_of_undefined_symbols(self) -> int:
        # The second word of a SysV table counts all symbols; that of a GNU table, the unhashed ones, which come first.
        table = self._tags.get(_DT_HASH) or self._tags.get(_DT_GNU_HASH)
        return self._read(_WORD, self._offset(table) + _WORD.size)[0] if table else 0

    def _address_of(self, symbol: str) -> int | None:
        symbols = self._offset(self._tags[_DT_SYMTAB])
        hashed = _DT_GNU_HASH in self._tags
        for index in self._hash_chain(symbol) if hashed else range(self._end_of_undefined_symbols()):
            name, _, _, section, address, _ = self._read(_SYMBOL, symbols + index * _SYMBOL.size)
            if section and self._name(name) == symbol:
                return int(address)
        return None

    def _hash_chain(self, symbol: str) -> Iterator[int]:
        table = self._offset(self._tags[_DT_GNU_HASH])
        bucket_count, first_hashed, bloom_words, _ = self._read(_GNU_HASH, table)
        if not bucket_count:
            return
        digest = 5381
        for byte in os.fsencode(symbol):
            digest = (digest * 33 + byte) & 0xFFFFFFFF
        buckets = table + _GNU_HASH.size + bloom_words * 8
        (index,) = self._read(_WORD, buckets + digest % bucket_count * _WORD.size)
        while index >= max(first_hashed, 1):
            (link,) = self._read(_WORD, buckets + (bucket_count + index - first_hashed) * _WORD.size)
            if link | 1 == digest | 1:
                yield index
            if link & 1:
                return
            index += 1

    def _offset(self, address: int) -> int:
        for segment in self._segments:
            if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.file_size:
                return address - segment.address + segment.offset
        raise DamagedBinary("an address points outside the file")

    def _tag_name(self, tag: int) -> str | None:
        return self._name(self._tags[tag]) if tag in self._tags else None

    def _name(self, index: int) -> str:
        return self._string(self._strings + index)

    def _string(self, offset: int) -> str:
        end = self.data.find(b"\0", offset, offset + _LONGEST_STRING) if offset < len(self.data) else -1
        if end < 0:
            raise DamagedBinary("a name points outside the file")
        return self.data[offset:end].decode(_ENCODING, "surrogateescape")

    def _read(self, layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        if offset + layout.size > len(self.data):
            raise DamagedBinary(f"cut short: it ends after {len(self.data):,} bytes")
        return layout.unpack_from(self.data, offset)

    def _array(self, layout: struct.Struct, offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        if count:
            self._read(layout, offset + (count - 1) * layout.size)  # raises if the file ends before the last one
        return layout.iter_unpack(self.data[offset : offset + count * layout.size])


def _map(path: str) -> mmap.mmap:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise DamagedBinary("not a regular file")
    if not status.st_size:
        raise DamagedBinary("empty")
    with open(path, "rb") as file:
        return map_file(file)
