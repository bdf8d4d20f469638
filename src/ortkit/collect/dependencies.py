"""Follows a build's libraries in the order in which a process would open them."""

from __future__ import annotations

import os

from ortkit.native import Binary, DamagedBinary, markers
from ortkit.native.loader import Chain, Loader
from ortkit.records.libraries import Build, Lookup, Shortfall, Stage, is_visual_cpp
from ortkit.util.versions import numbers
from ortkit.vendors.nvidia import catalog

ZLIBWAPI = "zlibwapi.dll"


class Dependencies:
    def __init__(self, loader: Loader, build: Build) -> None:
        self._loader = loader
        self.lookups: dict[str, Lookup] = {}
        self.shortfalls: list[Shortfall] = []
        if extension := loader.try_open(build.extension or ""):
            self._follow(extension, "import")
        if build.needs is None:
            return
        providers = [loader.open(path) for path in build.providers]
        for provider in providers:
            self._follow(provider, "load")
        for soname in build.needs.linked:  # any that are left are loaded by `_ld_preload.py`
            self._open(soname, providers[-1], "load")
        for soname in build.needs.first_use:
            self._open(soname, providers[-1], "first use" if catalog.product_of(soname) == "cudnn" else "optional")
        if cudnn := catalog.of_family("cudnn", self.lookups):
            self._open_cudnn_parts(cudnn)

    def library(self, soname: str) -> Binary | None:
        path = self.lookups[soname].path if soname in self.lookups else None
        return self._loader.open(path) if path else None

    def _open(self, soname: str, caller: Binary, stage: Stage, exact_name: str | None = None) -> None:
        """As dlopen does: the caller's paths serve this search, but are not handed down."""
        if soname not in self.lookups:
            exact = self._loader.locate(exact_name, [caller], stage) if exact_name else None
            lookup = exact if exact and exact.path else self._loader.locate(soname, [caller], stage)
            self.lookups[soname] = lookup._replace(soname=soname)
            if (library := self.library(soname)) and not self._loader.is_the_system_s(soname, library.path):
                self._follow(library, stage)

    def _follow(self, root: Binary, stage: Stage) -> None:
        breadth_first: list[Chain] = [(root,)]
        delayed: list[tuple[str, Binary]] = []
        for chain in breadth_first:
            delayed += [(soname, chain[0]) for soname in chain[0].delayed]
            for soname in chain[0].needed:
                if self._loader.is_the_system_s(soname):
                    continue
                is_new = soname not in self.lookups
                if is_new:
                    self.lookups[soname] = self._loader.locate(soname, chain, stage)
                library = self.library(soname)
                if library and (lacks := lacking(chain[0], soname, library)):
                    self.shortfalls.append(Shortfall(chain[0].path, soname, library.path, lacks))
                if library and is_new and not self._loader.is_the_system_s(soname, library.path):
                    breadth_first.append((library, *chain))
        for soname, caller in delayed:
            if not self._loader.is_the_system_s(soname):
                is_vital = stage != "optional" and (catalog.product_of(soname) or soname == ZLIBWAPI)
                self._open(soname, caller, "first use" if is_vital else "optional")

    def _open_cudnn_parts(self, soname: str) -> None:
        cudnn = self.library(soname)
        if cudnn is None or cudnn.soname != soname:
            return
        named = [catalog.cudnn_part(soname, name) for name in markers.cudnn_parts(cudnn)]
        if not named:  # one file holds it all, as in builds before cuDNN 8
            return
        # cuDNN 9 asks for a part by its full version first, which keeps a system install together.
        full = os.path.basename(os.path.realpath(cudnn.path)).partition(soname)[2]
        essential = catalog.cudnn_parts_for_conv(soname)
        for part in dict.fromkeys([*essential, *named]):
            caller = cudnn if part in named else self.library(essential[0]) or cudnn
            self._open(part, caller, "first use" if part in essential else "optional", part + full if full else None)
        if needs_zlibwapi(self._loader, cudnn):
            self._open(ZLIBWAPI, cudnn, "first use")


def needs_zlibwapi(loader: Loader, cudnn: Binary) -> bool:
    return loader.interpreter.system == "windows" and (8, 3) <= numbers(loader.version_of(cudnn)) < (8, 9, 4)


def lacking(binary: Binary, soname: str, library: Binary) -> tuple[str, ...]:
    """The symbol versions that `library` lacks for `binary` or, for those that never add one, the symbols."""
    try:
        # A library with no versions at all only draws a warning from the loader.
        defined = library.defined_versions
        versions = [version for version in binary.required_versions(soname) if defined and version not in defined]
        if versions or not (catalog.product_of(soname) or is_visual_cpp(soname)):
            return tuple(versions)
        if catalog.is_cudnn_part(soname) and os.path.dirname(binary.path) == os.path.dirname(library.path):
            return ()  # thousands of symbols, and the releases of cuDNN's parts are compared anyway
        return tuple(symbol for symbol in binary.imports.get(soname, ()) if not library.defines(symbol))
    except DamagedBinary:
        return ()  # unknown, and left to the probe
