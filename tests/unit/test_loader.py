"""The replayed search, against glibc's own account of it (LD_DEBUG=libs)."""

import os
import platform
import random
import re
import shutil
import sys

import pytest

from ortkit.collect.interpreter import describe
from ortkit.collect.loader import loader_for
from ortkit.native.dependencies import Dependencies
from ortkit.native.glibc_loader import GlibcLoader
from ortkit.records.libraries import SearchContext
from support import native
from support.bed import clean_variables, run

FOLDERS = ("of_top", "of_middle", "first", "second")
STATES = ("absent", "absent", "whole", "whole", "32-bit", "other machine", "garbage", "broken link")


def place_leaf(original, path, state):
    content = original.read_bytes()
    variants = {
        "whole": content,
        "32-bit": content[:4] + b"\x01" + content[5:],
        "other machine": content[:18] + b"\x15\x00" + content[20:],
        "garbage": b"not a library" * 20,
    }
    path.parent.mkdir(exist_ok=True)
    if state == "broken link":
        path.symlink_to("nowhere")
    elif state in variants:
        path.write_bytes(variants[state])


def search_flags(kind, folder):
    tags = {"RPATH": "--disable-new-dtags", "RUNPATH": "--enable-new-dtags"}
    return [f"-Wl,{tags[kind]},-rpath,$ORIGIN/{folder}"] if kind else []


@pytest.mark.parametrize("seed", range(30))
def test_every_place_tried_is_one_that_glibc_tries_in_that_order(tmp_path, seed):
    choose = random.Random(seed).choice
    leaf = native.library(tmp_path / "original/libleaf.so.1")
    kinds = (None, "RPATH", "RUNPATH")
    middle = native.library(tmp_path / "first/libmiddle.so", "", leaf, *search_flags(choose(kinds), "../of_middle"))
    top = native.library(tmp_path / "libtop.so", "", middle, *search_flags(choose(kinds), "of_top"))
    for folder in FOLDERS:
        place_leaf(leaf, tmp_path / folder / leaf.name, choose(STATES))
    shutil.rmtree(leaf.parent)
    library_path = {"LD_LIBRARY_PATH": f"{tmp_path}/first{choose(':;')}{tmp_path}/second/"}

    code = f"import ctypes; ctypes.CDLL({str(top)!r})"
    real = run(sys.executable, "-c", code, variables={**clean_variables(), **library_path, "LD_DEBUG": "libs"})
    loader = loader_for(describe(sys.executable, {}, 60, library_path))
    lookup = Dependencies(loader, [loader.open(str(top))]).lookups[leaf.name]

    files = [attempt.path for attempt in lookup.attempts if attempt.detail != "no entry"]
    ours = [path for path in files if os.path.isdir(os.path.dirname(path))]
    assert (len(files) < len(lookup.attempts)) == ("search cache" in real.stderr.partition("=libleaf.so.1 [")[2])
    tried = map(os.path.normpath, re.findall(r"trying file=(\S+/libleaf\.so\.1)", real.stderr))
    assert ours == [path for path in dict.fromkeys(tried) if os.path.isdir(os.path.dirname(path))]
    assert (lookup.path is not None) == (real.returncode == 0)


def test_a_library_that_is_loaded_already_comes_before_every_path(tmp_path):
    early, late = (native.library(tmp_path / name / "libleaf.so.1") for name in ("early", "late"))
    variables = {"LD_PRELOAD": str(early), "LD_LIBRARY_PATH": str(late.parent)}
    lookup = loader_for(describe(sys.executable, {}, 60, variables)).locate("libleaf.so.1")
    assert (lookup.path, lookup.hit.step) == (str(early), "loaded")


def test_a_library_of_the_system_comes_from_the_cache():
    code = "import ctypes; ctypes.CDLL('libresolv.so.2')"
    real = run(sys.executable, "-c", code, variables={**clean_variables(), "LD_DEBUG": "libs"})
    hit = loader_for(describe(sys.executable, {}, 60, {"LD_LIBRARY_PATH": ""})).locate("libresolv.so.2").hit
    assert hit.step == "ld.so.cache"
    assert f"calling init: {hit.path}\n" in real.stderr


def test_an_empty_entry_is_the_working_folder_but_an_empty_variable_is_nothing(tmp_path, monkeypatch):
    leaf = native.library(tmp_path / "libleaf.so.1")
    monkeypatch.chdir(tmp_path)
    for value, expected in (("/nowhere:", str(leaf)), ("", None)):
        variables = {"LD_LIBRARY_PATH": value}
        real = run(sys.executable, "-c", "import ctypes; ctypes.CDLL('libleaf.so.1')", variables=variables)
        assert (real.returncode == 0) == bool(expected)
        assert loader_for(describe(sys.executable, {}, 60, variables)).locate(leaf.name).path == expected


def test_a_pipe_under_a_library_s_name_is_never_opened(tmp_path):
    os.mkfifo(tmp_path / "libleaf.so.1")
    loader = loader_for(describe(sys.executable, {}, 60, {"LD_LIBRARY_PATH": str(tmp_path)}))
    assert loader.locate("libleaf.so.1").hit.outcome == "damaged"


def test_any_library_is_followed_with_no_interpreter_and_no_vendor(tmp_path):
    script = tmp_path / "versions"
    script.write_text("CODEC_2 { global: decode; };")
    codec = native.library(tmp_path / "lib/libcodec.so.1", "int decode;", f"-Wl,--version-script={script}")
    gone = native.library(tmp_path / "libgone.so.3")
    source = "extern int decode; int play(void) { return decode; }"
    player = native.library(tmp_path / "libplayer.so", source, codec, gone)
    gone.unlink()
    script.write_text("CODEC_1 { global: decode; };")
    native.library(tmp_path / "lib/libcodec.so.1.4", "int decode;", f"-Wl,--version-script={script}", soname=codec.name)
    codec.unlink()
    codec.symlink_to("libcodec.so.1.4")

    loader = GlibcLoader(SearchContext("linux", platform.machine(), library_path=str(codec.parent)))
    found = Dependencies(loader, [loader.open(str(player))])

    lookup = found.lookups[codec.name]
    assert (lookup.path, lookup.hit.step, lookup.version) == (str(codec), "LD_LIBRARY_PATH", "1.4")
    assert found.lookups[gone.name].path is None
    assert [(short.soname, short.lacks) for short in found.shortfalls] == [(codec.name, ("CODEC_2",))]


def test_a_library_too_large_to_map_is_not_called_absent_or_damaged(tmp_path):
    library = native.library(tmp_path / "liblarge.so")
    os.truncate(library, 8 << 30)
    code = f"""
import platform, resource
from ortkit.native.glibc_loader import GlibcLoader
from ortkit.records.libraries import SearchContext
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
print(GlibcLoader(SearchContext("linux", platform.machine())).examine("", {str(library)!r}))
"""
    assert f"MemoryError: cannot map {library}" in run(sys.executable, "-c", code).stderr
