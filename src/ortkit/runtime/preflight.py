"""Looks quickly at ONNX Runtime's files, before any of them is loaded into the caller's process.

A cut library kills the process that maps it, some builds die without a driver, and an incomplete cuDNN
aborts. Whatever might do that is a doubt, and a doubt is settled in a child process.
"""

from __future__ import annotations

import os

from ortkit.catalog.providers import Device
from ortkit.collect.build import read_build
from ortkit.collect.loader import loader_for
from ortkit.collect.packages import read_essentials
from ortkit.records.libraries import VISUAL_CPP_WITH_NEW_LOCKS, Build
from ortkit.records.packages import Interpreter
from ortkit.runtime.process import this_process
from ortkit.util.versions import major, numbers
from ortkit.vendors.nvidia import catalog


class Preflight:
    def __init__(self, device: Device, interpreter: Interpreter | None = None) -> None:
        """Reads the files of this process's environment, unless `interpreter` describes another."""
        self.device = device
        self.interpreter = interpreter or this_process()
        self.loader = loader_for(self.interpreter)
        self.build = read_build(self.interpreter, self.loader, device, thorough=False)
        self.distributions = read_essentials(self.interpreter)

    @property
    def is_in_doubt(self) -> bool:
        build, numpy = self.build, self.interpreter.module("numpy")
        if build is None or build.extension is None or build.unreadable or build.refused_stack:
            return True
        if numpy is None or numpy.kind != "package":
            return True
        if self.interpreter.system == "linux" and any(map(self._finds_damaged, (build.extension, *build.providers))):
            return True
        if self._meets_old_visual_cpp(build):
            return True
        used = {build.extension, *build.providers}
        owners = [found for found in self.distributions if build.extension in found.binaries]
        if owners and all(any(damage.path in used for damage in owner.damage) for owner in owners):
            return True
        for found in self.distributions:
            is_numpy = found.name == "numpy" and found.location == os.path.dirname(numpy.path)
            if is_numpy and build.supports_numpy_2 is False and (major(found.version) or 0) >= 2:
                return True
            may_be_loaded = is_numpy or not (self.device.needs_cuda_libraries or self.device.name == "cpu")
            if may_be_loaded and any(damage.kind != "missing" for damage in found.damage):
                return True
        return False

    def _finds_damaged(self, path: str) -> bool:
        """Tells whether the loader would map a damaged system library for a binary. NVIDIA's are chosen apart."""
        binary, loaded = self.loader.open(path), tuple(map(os.path.basename, self.interpreter.loaded))
        fresh = [soname for soname in binary.needed if not any(name.startswith(soname) for name in loaded)]
        lookups = (self.loader.locate(soname, [binary]) for soname in fresh if not _is_nvidia_library(soname))
        return any(lookup.hit and not lookup.path for lookup in lookups)

    def _meets_old_visual_cpp(self, build: Build) -> bool:
        """Tells whether the Visual C++ runtime is older than the build's toolset, which may crash it on a lock."""
        if build.visual_cpp is None or build.extension is None:
            return False
        found = self.loader.locate("msvcp140.dll", [self.loader.open(build.extension)], "import").version
        return found is not None and numbers(found) < min(numbers(build.visual_cpp), VISUAL_CPP_WITH_NEW_LOCKS)


def _is_nvidia_library(soname: str) -> bool:
    return catalog.is_driver(soname) or catalog.product_of(soname) is not None
