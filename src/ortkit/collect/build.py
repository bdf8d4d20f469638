"""Reads the installed `onnxruntime` package: its native module, its providers and what they need."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ortkit.catalog import devices
from ortkit.catalog.devices import Device
from ortkit.native import Binary, markers
from ortkit.native.loader import Loader
from ortkit.records.libraries import Build, Needs
from ortkit.records.packages import Interpreter
from ortkit.vendors.nvidia import catalog

_EXTENSION = "onnxruntime_pybind11_state"
_VERSION = re.compile(rb"""\n__version__ = ["']([\w.+-]+)""")
_CDLL = re.compile(rb'CDLL\("(lib\w+\.so[.0-9]+)"')
# The compiler folds the name that is passed to dlopen into instructions, so it may stand nowhere as text.
_CUDNN_OF_LAZY_BUILDS = 9


def read_build(loader: Loader, device: Device, thorough: bool = True) -> Build | None:
    """Unless `thorough`, the large sections are not scanned: see `read_needs`."""
    interpreter = loader.interpreter
    module = interpreter.module("onnxruntime")
    if module is None or module.kind == "file":
        return None
    capi = os.path.join(module.path, "capi")
    extension, foreign = _extensions(capi, interpreter)
    version = _version(module.path)
    if not interpreter.has_known_loader:
        return Build(module.path, version, extension, foreign)

    def present(*names: str) -> list[str]:
        paths = (os.path.join(capi, devices.library_file(name, interpreter.system)) for name in names)
        return list(filter(os.path.lexists, paths))

    providers, bridges = present(*device.libraries), present("shared")
    attempts = [loader.examine("package", path) for path in filter(None, [extension, *bridges, *providers])]
    readable = {attempt.path: loader.open(attempt.path) for attempt in attempts if attempt.outcome == "found"}
    complete = providers and len(providers) == len(device.libraries) and all(path in readable for path in providers)
    return Build(
        folder=module.path,
        version=version,
        extension=extension,
        foreign_extensions=foreign,
        providers=tuple(providers),
        needs=read_needs([readable[path] for path in providers], interpreter.system, thorough) if complete else None,
        unreadable=tuple(attempt for attempt in attempts if attempt.outcome != "found"),
        supports_numpy_2=markers.supports_numpy_2(readable[extension]) if extension in readable else None,
        refused_stack=tuple(
            p for p, found in readable.items() if found.executable_stack and loader.refuses_executable_stacks()
        ),
        visual_cpp="{}.{}".format(*linker)
        if (linker := getattr(readable.get(extension or ""), "linker", ()))
        else None,
    )


def read_needs(providers: Sequence[Binary], system: str, thorough: bool) -> Needs:
    """The CUDA provider comes last. Unless `thorough`, `first_use` holds all that a build might open."""
    cuda = providers[-1]
    linked = catalog.in_load_order(soname for provider in providers for soname in libraries_of(provider))
    cuda_major = next(filter(None, map(catalog.cuda_major_of, linked)), None)
    first_use = [
        (markers.cudnn_soname(cuda) or catalog.cudnn_soname(_CUDNN_OF_LAZY_BUILDS, system))
        if family.product == "cudnn"
        else family.soname(cuda_major, system)
        for family in catalog.FAMILIES.values()
        if cuda_major and family.entry_point and not catalog.of_family(family.name, linked)
        if not thorough or markers.mentions(cuda, family.entry_point.encode() + b"\0")
    ]
    return Needs(cuda_major, tuple(linked), tuple(first_use), markers.gpu_targets(cuda) if thorough else ())


def libraries_of(provider: Binary) -> Sequence[str]:
    """Up to 1.15 the links to NVIDIA's libraries are cut out of a provider, and a Python file loads them instead."""
    if any(map(catalog.family_of, linked := (*provider.needed, *provider.delayed))):
        return linked
    script = _start_of(os.path.join(os.path.dirname(provider.path), "_ld_preload.py"))
    cuda_part = script.partition(b"ORT_CUDA_UNAVAILABLE")[0]
    return [name.decode() for name in _CDLL.findall(cuda_part if devices.is_library(provider.path, "cuda") else script)]


def _extensions(capi: str, interpreter: Interpreter) -> tuple[str | None, tuple[str, ...]]:
    try:
        names = sorted(
            name for name in os.listdir(capi) if name.startswith(_EXTENSION) and name.endswith((".so", ".pyd"))
        )
    except OSError:
        names = []
    usable = [_EXTENSION + suffix for suffix in interpreter.extension_suffixes if _EXTENSION + suffix in names]
    foreign = tuple(os.path.join(capi, name) for name in names if name not in usable)
    return os.path.join(capi, usable[0]) if usable else None, foreign


def _version(package: str) -> str | None:
    match = _VERSION.search(_start_of(os.path.join(package, "__init__.py")))
    return match[1].decode() if match else None


def _start_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(1 << 16)
    except OSError:
        return b""
