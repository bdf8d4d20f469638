"""Windows's search for a DLL."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cached_property

from ortkit.native import Binary
from ortkit.native.loader import Chain, Loader, Place, trying
from ortkit.native.pe import Pe
from ortkit.records.libraries import Stage, is_visual_cpp
from ortkit.records.machine import Driver, DriverLibrary
from ortkit.vendors.nvidia import catalog
from ortkit.vendors.nvidia.collect import windows_folders

_API_SETS = ("api-ms-", "ext-ms-")


class WindowsLoader(Loader):
    def read(self, path: str) -> Pe:
        library = Pe(path, lambda dll: catalog.proper_name(dll) or dll.lower())
        # Only for NVIDIA's is a name that differs from the file's a sign of anything.
        library.soname = catalog.proper_name(library.soname or "") or catalog.proper_name(os.path.basename(path))
        return library

    def version_of(self, library: Binary) -> str | None:
        """Most of NVIDIA's DLLs carry a number that has nothing to do with their release."""
        assert isinstance(library, Pe)
        name, version = os.path.basename(library.path).lower(), library.file_version
        if version and catalog.is_driver(name):
            digits = f"{version[2] % 10}{version[3]:04}"  # 32.0.15.6094 is 560.94
            return f"{digits[:-2]}.{digits[-2:]}"
        is_telling = name.startswith("cudnn") or is_visual_cpp(name)
        return ".".join(map(str, version[:3])) if version and is_telling else None

    def find_driver(self) -> Driver:
        lookup = self.locate(catalog.driver_soname("windows"), stage="first use")
        return Driver(lookup, DriverLibrary(lookup.path, lookup.version, "driver") if lookup.path else None)

    def is_the_system_s(self, soname: str, path: str | None = None) -> bool:
        """An API set is no file, and what is in System32 is Windows's own but for what installers add."""
        in_system = path is not None and os.path.normcase(path).startswith(os.path.normcase(self._windows) + os.sep)
        is_added = is_visual_cpp(soname) or catalog.product_of(soname)
        return soname.lower().startswith(_API_SETS) or (in_system and not is_added)

    @cached_property
    def path_folders(self) -> list[str]:
        entries = (entry.strip().strip('"') for entry in (self.interpreter.library_path or "").split(";"))
        return [os.path.normpath(os.path.join(self.interpreter.folder, entry)) for entry in entries if entry]

    @cached_property
    def system_folder(self) -> str:
        return os.path.join(self._windows, "System32")

    @cached_property
    def _windows(self) -> str:
        return os.environ.get("SYSTEMROOT") or "C:\\Windows"

    def _search(self, soname: str, chain: Chain, stage: Stage) -> Iterator[tuple[str, str]]:
        here = self.interpreter
        for path in (*here.loaded, *here.hooked):
            if os.path.basename(path).lower() == soname.lower():
                yield "loaded", path
        # Python and ONNX Runtime open a module by its path, so its folder is searched. On first use, a name is opened.
        if chain and stage in ("import", "load"):
            yield from trying("its folder", [os.path.dirname(chain[-1].path)], soname)
        if stage != "load":
            yield from trying("Python's folder", [os.path.dirname(here.binary)], soname)
        if stage == "import":  # conda's Python adds this with os.add_dll_directory, which only imports heed
            yield from trying("conda", windows_folders.conda_folders(here.prefix), soname)
        yield from trying("System32", [self.system_folder], soname)
        if stage != "import" and not here.from_store:
            yield from trying("System32", [os.path.join(self._windows, "System"), self._windows], soname)
            yield from trying("working folder", [here.folder], soname)
            yield from trying("PATH", self.path_folders, soname)

    def _places(self) -> Iterable[Place]:
        return windows_folders.everywhere(self.interpreter, [*self.path_folders, self.system_folder])
