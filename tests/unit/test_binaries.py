"""The readers of ELF files, fatbins and ld.so.cache: against peers on real files, and on damaged ones."""

import contextlib
import io
import re
import struct
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from ortkit.native import ldcache
from ortkit.native.elf import DamagedBinary, Elf
from ortkit.standalone.describe import loaded_libraries
from ortkit.vendors.nvidia import binaries, fatbin
from support import native
from support.bed import run

SYSTEM_LIBRARIES = [path for path in sorted(loaded_libraries()) if re.search(r"/lib(c|m|z|stdc\+\+|gcc_s)\.so", path)]


@pytest.fixture(scope="module", params=["gnu", "sysv"])
def sample(request, tmp_path_factory):
    source = '#include <stdio.h>\nconst int answer = 42; int greet(void) { return puts("hello"); }'
    flags = [f"-Wl,--hash-style={request.param}", "-Wl,-rpath,$ORIGIN/x", "-Wl,--enable-new-dtags", "-lm"]
    return native.library(tmp_path_factory.mktemp("elf") / "libsample.so.1", source, *flags)


@pytest.mark.parametrize("path", [*SYSTEM_LIBRARIES, str(Path(sys.executable).resolve())], ids=lambda p: Path(p).name)
def test_real_files_read_as_pyelftools_reads_them(path):
    ours = Elf(path)
    with open(path, "rb") as file:
        theirs = ELFFile(file)
        tags = list(theirs.get_section_by_name(".dynamic").iter_tags())
        assert list(ours.needed) == [tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"]
        assert ours.soname == next((tag.soname for tag in tags if tag["d_tag"] == "DT_SONAME"), None)
        for source, versions in theirs.get_section_by_name(".gnu.version_r").iter_versions():
            assert ours.required_versions(source.name) == [version.name for version in versions]
        definitions = theirs.get_section_by_name(".gnu.version_d")
        defined = {next(names).name for _, names in definitions.iter_versions()} if definitions else set()
        assert ours.defined_versions == defined
        symbols = [symbol for symbol in theirs.get_section_by_name(".dynsym").iter_symbols() if symbol.name]
        exported = {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
        assert {symbol.name for symbol in symbols if ours.defines(symbol.name)} == exported
        constants = theirs.get_section_by_name(".rodata")
        assert ours.constants() == (constants["sh_offset"], constants["sh_offset"] + constants["sh_size"])


def test_symbols_and_paths(sample):
    library = Elf(str(sample))
    assert (library.soname, library.rpath) == ("libsample.so.1", None)
    assert "$ORIGIN/x" in library.runpath
    assert library.symbol_bytes("answer", 4) == struct.pack("<i", 42)
    assert "puts" in library.imports["libc.so.6"]
    assert not library.defines("puts")
    assert not library.executable_stack


def test_an_executable_stack(tmp_path):
    assert Elf(str(native.library(tmp_path / "libx.so", "int x;", "-Wl,-z,execstack"))).executable_stack


def test_a_cut_file_is_refused_whenever_the_loader_could_die_of_it(sample, tmp_path):
    content = sample.read_bytes()
    with sample.open("rb") as file:
        mapped = max(s["p_offset"] + s["p_filesz"] for s in ELFFile(file).iter_segments("PT_LOAD"))
    for size in (0, 3, 63, 200, mapped // 2, mapped - 1):
        (tmp_path / "cut").write_bytes(content[:size])
        with pytest.raises(DamagedBinary):
            Elf(str(tmp_path / "cut"))
    (tmp_path / "cut").write_bytes(content[:mapped])
    assert Elf(str(tmp_path / "cut")).soname == "libsample.so.1"


@given(st.data())
def test_any_damage_gives_an_answer_or_damaged_binary(sample, data):
    content = bytearray(sample.read_bytes())
    with sample.open("rb") as file:
        dynamic = ELFFile(file).get_section_by_name(".dynamic")["sh_offset"]
    places = st.one_of(
        st.integers(0, 1500), st.integers(dynamic, dynamic + 450), st.integers(len(content) - 1800, len(content) - 9)
    )
    for place in data.draw(st.lists(places, min_size=1, max_size=12)):
        patch = data.draw(st.one_of(st.binary(min_size=1, max_size=8), st.sampled_from([b"\xff" * 8, bytes(8)])))
        content[place : place + len(patch)] = patch
    damaged = sample.with_name("damaged")
    damaged.unlink(missing_ok=True)
    damaged.write_bytes(content)
    with contextlib.suppress(DamagedBinary):
        library = Elf(str(damaged))
        assert library.constants()[1] <= len(content)
        assert isinstance(library.defines("greet"), bool)
        assert isinstance(library.imports, dict)
        assert all(isinstance(version, str) for version in library.defined_versions)
        assert binaries.gpu_targets(library) == ()


ENTRIES = st.tuples(st.sampled_from([1, 2]), st.sampled_from([52, 86, 90, 100, 120]), st.sampled_from(["", "a", "f"]))


@given(st.lists(st.lists(ENTRIES, min_size=1, max_size=4), max_size=4), st.integers(0, 3))
def test_fatbin_entries_are_read_back(containers, padding):
    def entry(kind, architecture, suffix):
        flags = {"": 0x11, "a": 0x100011, "f": 0x200011}[suffix]
        payload = b"\x50\xed\x55\xba" * 6  # code may hold the magic number by chance
        return struct.pack("<HHIQ8xHHI8xQ16x", kind, 0x101, 64, len(payload), 0, 9, architecture, flags) + payload

    bodies = [b"".join(entry(*fields) for fields in container) for container in containers]
    section = b"".join(
        struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body + bytes(8 * padding) for body in bodies
    )
    expected = [
        f"{'compute' if kind == 1 else 'sm'}_{number}{suffix}" for c in containers for kind, number, suffix in c
    ]
    assert [found.target for found in fatbin.entries(io.BytesIO(section), 0, len(section))] == expected


@given(st.lists(st.one_of(st.binary(max_size=80), st.just(b"\x50\xed\x55\xba\x01\x00\x10\x00"))).map(b"".join))
def test_any_bytes_are_a_finite_fatbin(section):
    assert len(list(fatbin.entries(io.BytesIO(section), 0, len(section)))) <= len(section) // 48


def test_the_cache_reads_as_ldconfig_prints_it():
    printed = re.findall(r"^\t(\S+) \((?!.*hwcap).*\) => (.+)$", run("/sbin/ldconfig", "-p").stdout, re.MULTILINE)
    ours = ldcache.Cache(Path("/etc/ld.so.cache").read_bytes())
    assert list(ours.starting_with("")) == printed
    assert ours.paths("libc.so.6") == [path for soname, path in printed if soname == "libc.so.6"] != []


@given(st.integers(0, 5), st.binary(max_size=200))
def test_any_bytes_are_a_cache(count, rest):
    cache = ldcache.Cache(b"glibc-ld.so.cache1.1" + struct.pack("<I", count) + rest)
    assert len(list(cache.starting_with(""))) <= count
