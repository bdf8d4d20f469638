"""NVIDIA's driver library: which one the loader finds, and which others exist."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from ortkit.native import DamagedBinary, markers
from ortkit.native.elf import Elf
from ortkit.native.loader import identity
from ortkit.records.machine import Driver, DriverLibrary
from ortkit.vendors.nvidia import catalog

if TYPE_CHECKING:
    from ortkit.native.glibc_loader import GlibcLoader

_SONAME = catalog.driver_soname("linux")
# Where WSL, Colab, Kubernetes, NixOS, Apptainer and Jetson put the driver, counting on a path that is easily lost.
_SPECIAL_FOLDERS = (
    "/usr/lib/wsl/lib",
    "/usr/lib64-nvidia",
    "/usr/local/nvidia/lib64",
    "/run/opengl-driver/lib",
    "/.singularity.d/libs",
    "/usr/lib/aarch64-linux-gnu/nvidia",
    "/usr/lib/aarch64-linux-gnu/tegra",
)


def find_driver(loader: GlibcLoader) -> Driver:
    lookup = loader.locate(_SONAME)
    folders = (*loader.library_path, *loader.default_folders, *_SPECIAL_FOLDERS)
    paths = [*loader.cache.paths(_SONAME), *(os.path.join(folder, _SONAME) for folder in folders)]
    others = {identity(library.path): library for library in map(loader.try_elf, dict.fromkeys(paths)) if library}
    found = identity(lookup.path or "")
    others.pop(found, None)
    library = _describe(loader, taken) if (taken := loader.try_elf(lookup.path or "")) else None
    leading = (folder for folder in loader.library_path if identity(f"{folder}/{_SONAME}") == found)
    return Driver(
        lookup,
        library,
        tuple(_describe(loader, other) for other in others.values()),
        None,
        tuple(leading) if found else (),
    )


def _describe(loader: GlibcLoader, library: Elf) -> DriverLibrary:
    real = os.path.realpath(library.path)
    with contextlib.suppress(DamagedBinary):
        if markers.is_stub_driver(library):
            return DriverLibrary(library.path, None, "stub")
    version = loader.version_of(library)
    is_compat = any("compat" in folder for folder in real.split(os.sep)[-3:-1])
    # WSL and Jetson name the file libcuda.so.1.1, which is no driver version.
    return DriverLibrary(library.path, None if version == "1.1" else version, "compat" if is_compat else "driver")
