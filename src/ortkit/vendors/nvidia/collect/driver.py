"""Finds NVIDIA's driver library, and asks it for its GPUs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping

from ortkit.native import DamagedBinary
from ortkit.native.elf import Elf
from ortkit.native.glibc_loader import GlibcLoader
from ortkit.native.loader import Loader
from ortkit.records.machine import Driver, DriverAnswer, DriverLibrary
from ortkit.util.folders import identity
from ortkit.vendors.nvidia import binaries, catalog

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


def find_driver(loader: Loader) -> Driver:
    """Returns the driver library that the loader would take, and the others that exist."""
    if isinstance(loader, GlibcLoader):
        return _find_on_linux(loader)
    lookup = loader.locate(catalog.driver_soname("windows"), stage="first use")
    return Driver(lookup, DriverLibrary(lookup.path, lookup.version, "driver") if lookup.path else None)


def ask_driver(python: str, library: str, seconds: float, variables: Mapping[str, str] | None = None) -> DriverAnswer:
    """Returns what a driver library answers when a child process calls it."""
    # Imported here because `Session` needs child processes only when something is amiss.
    from ortkit.records.codec import decode
    from ortkit.util.jobs import run_job

    outcome = run_job(python, "driver", {"library": library}, seconds, variables)
    return decode(DriverAnswer, {"error": outcome.death, **outcome.fields, "ending": outcome.ending})


def _find_on_linux(loader: GlibcLoader) -> Driver:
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
        if binaries.is_stub_driver(library):
            return DriverLibrary(library.path, None, "stub")
    version = loader.conventions.version_of(library)
    is_compat = any("compat" in folder for folder in real.split(os.sep)[-3:-1])
    # WSL and Jetson name the file libcuda.so.1.1, which is no driver version.
    return DriverLibrary(library.path, None if version == "1.1" else version, "compat" if is_compat else "driver")
