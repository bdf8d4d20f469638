"""Lists the folders where NVIDIA's libraries get installed on Windows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ortkit.native.windows_loader import WindowsLoader
from ortkit.records.libraries import InstallFolder
from ortkit.records.packages import Interpreter
from ortkit.util.folders import names_in, newest_first

_ROOT_VARIABLE = re.compile(r"CUDA_(PATH(_V\w+)?|HOME)|(CUDNN|TENSORRT|TRT)(_(HOME|PATH|ROOT|DIR))?")
_TOOLKITS, _CUDNNS = "NVIDIA GPU Computing Toolkit", os.path.join("NVIDIA", "CUDNN")
_64_BIT = ("", "x64", "x86_64")


def install_folders(interpreter: Interpreter, loader: WindowsLoader) -> Iterator[InstallFolder]:
    """Yields the folders, from the environment's own to the system's."""
    for site in interpreter.path:
        yield from _wheels(site)
    for prefix in filter(None, (interpreter.prefix, os.environ.get("CONDA_PREFIX"))):
        yield from (InstallFolder(folder, "conda", prefix) for folder in conda_folders(prefix))
    for name in ("CUDA_PATH", *newest_first(filter(_ROOT_VARIABLE.fullmatch, os.environ))):
        if root := os.environ.get(name, "").strip(' ";'):
            yield from _within(os.path.abspath(root), name)
    yield from (folder for root in installed_roots() for folder in _within(root, "Program Files"))
    yield from (
        InstallFolder(folder, "PATH", _home_of(folder)) for folder in (*loader.path_folders, loader.system_folder)
    )


def conda_folders(prefix: str) -> list[str]:
    if not os.path.isdir(os.path.join(prefix, "conda-meta")):
        return []
    return [*_with_64_bit(os.path.join(prefix, "Library", "bin")), os.path.join(prefix, "bin")]


def installed_roots() -> Iterator[str]:
    """Yields where NVIDIA's installers put things, and where its guides say to unpack TensorRT, newest first."""
    drive = os.environ.get("SYSTEMDRIVE", "C:") + os.sep
    programs = os.environ.get("PROGRAMW6432") or os.environ.get("PROGRAMFILES") or os.path.join(drive, "Program Files")
    for parent in (os.path.join(programs, _TOOLKITS, "CUDA"), os.path.join(programs, _CUDNNS)):
        yield from (os.path.join(parent, name) for name in newest_first(names_in(parent)))
    for parent in (os.path.join(programs, _TOOLKITS), os.path.join(programs, "NVIDIA"), programs, drive):
        names = newest_first(name for name in names_in(parent) if name.lower().startswith("tensorrt"))
        yield from (os.path.join(parent, name) for name in names)


def _wheels(site: str) -> Iterator[InstallFolder]:
    root = os.path.join(site, "nvidia")
    for name in sorted(names_in(root)):
        home = os.path.join(root, name) if re.fullmatch(r"cu\d+", name) else root
        yield from (InstallFolder(folder, "pip", home) for folder in _with_64_bit(os.path.join(root, name, "bin")))
    for folder, origin in ((os.path.join(site, "torch", "lib"), "torch"), (os.path.join(site, "tensorrt_libs"), "pip")):
        yield InstallFolder(folder, origin, folder)


def _within(root: str, origin: str) -> Iterator[InstallFolder]:
    """Yields the library folders of an installation, and `root` itself, since a variable may name `bin`."""
    binaries = os.path.join(root, "bin")
    yield from (
        InstallFolder(folder, origin, root) for folder in (*_with_64_bit(binaries), os.path.join(root, "lib"), root)
    )
    # cuDNN's installer has a build for each CUDA, in `bin\12.9` and the like.
    for name in newest_first(name for name in names_in(binaries) if name[:1].isdigit()):
        yield from (InstallFolder(folder, origin, folder) for folder in _with_64_bit(os.path.join(binaries, name)))


def _with_64_bit(folder: str) -> list[str]:
    return [os.path.normpath(os.path.join(folder, name)) for name in _64_BIT]


def _home_of(folder: str) -> str:
    """Returns the installation that a folder is part of. Wheels borrowed from another environment are one set."""
    root = os.path.dirname(os.path.dirname(folder))
    return root if root.endswith(os.path.join("site-packages", "nvidia")) else folder
