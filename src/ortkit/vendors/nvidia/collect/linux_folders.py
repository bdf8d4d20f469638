"""Lists the folders where NVIDIA's libraries get installed on Linux."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ortkit.native.glibc_loader import GlibcLoader
from ortkit.records.libraries import InstallFolder
from ortkit.records.packages import Interpreter
from ortkit.util.folders import names_in, newest_first
from ortkit.vendors.nvidia import catalog

_ROOT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDNN_HOME", "CUDNN_PATH", "TENSORRT_HOME", "TENSORRT_ROOT")
_TOOLKIT_PARENTS = ("/usr/local", "/opt", "/usr/lib")
_TOOLKIT_NAMES = ("cuda", "cudnn", "tensorrt")


def install_folders(interpreter: Interpreter, loader: GlibcLoader) -> Iterator[InstallFolder]:
    """Yields the folders, from the environment's own to the system's."""
    yield from _wheels(interpreter)
    yield from _conda(interpreter)
    yield from _named_toolkits()
    for parent in _TOOLKIT_PARENTS:
        yield from (folder for root in _toolkits_in(parent) for folder in _within(root, "toolkit"))
    yield from _searched(loader)


def _wheels(interpreter: Interpreter) -> Iterator[InstallFolder]:
    for site in interpreter.path:
        root = os.path.join(site, "nvidia")
        for name in sorted(names_in(root)):
            home = os.path.join(root, name) if _is_cuda_major(name) else root
            yield InstallFolder(os.path.join(root, name, "lib"), "pip", home)
        for name, origin in (("torch/lib", "torch"), ("tensorrt_libs", "pip"), ("tensorrt", "pip")):
            yield InstallFolder(os.path.join(site, name), origin, os.path.join(site, name))


def _conda(interpreter: Interpreter) -> Iterator[InstallFolder]:
    for prefix in (interpreter.prefix, os.environ.get("CONDA_PREFIX")):
        if prefix and os.path.isdir(os.path.join(prefix, "conda-meta")):
            yield from _within(prefix, "conda")


def _named_toolkits() -> Iterator[InstallFolder]:
    roots = {name: os.path.abspath(os.environ[name]) for name in _ROOT_VARIABLES if os.environ.get(name)}
    for folder in os.environ.get("PATH", "").split(os.pathsep):
        if os.path.isabs(folder) and os.path.exists(os.path.join(folder, "nvcc")):
            roots.setdefault("nvcc on PATH", os.path.dirname(os.path.realpath(folder)))
    for name, root in roots.items():
        yield from _within(root, name)
    for name, root in roots.items():
        # Only the same owner's: in a shared folder such as /tmp, anyone could have put a neighbour there.
        neighbours = (path for path in _toolkits_in(os.path.dirname(root)) if _owner(path) == _owner(root))
        yield from (folder for path in neighbours for folder in _within(path, f"beside {name}"))


def _searched(loader: GlibcLoader) -> Iterator[InstallFolder]:
    """Yields the loader's folders, and those that a program has put on LD_LIBRARY_PATH too late for the loader."""
    late = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if os.path.isabs(folder)]
    cached = [
        os.path.dirname(path) for name, path in loader.cache.starting_with("libcu", "libn") if catalog.family_of(name)
    ]
    for origin, folders in (
        ("LD_LIBRARY_PATH", [*loader.library_path, *late]),
        ("system", [*cached, *loader.default_folders]),
    ):
        yield from (InstallFolder(folder, origin, _home_of(folder)) for folder in dict.fromkeys(folders))


def _home_of(folder: str) -> str:
    """Returns the installation that a folder is part of. Wheels borrowed from another environment are one set."""
    component = os.path.dirname(folder.rstrip("/"))
    is_wheel = os.path.dirname(component).endswith("/nvidia") and not _is_cuda_major(os.path.basename(component))
    return os.path.dirname(component) if is_wheel else folder


def _is_cuda_major(name: str) -> bool:
    """Tells whether a name is that of the one folder, such as `cu13`, that the wheels share from CUDA 13 on."""
    return name.startswith("cu") and name[2:].isdigit()


def _toolkits_in(parent: str) -> list[str]:
    """Returns the toolkits in a folder, newest first."""
    names = newest_first(name for name in names_in(parent) if name.lower().startswith(_TOOLKIT_NAMES))
    return [os.path.join(parent, name) for name in names]


def _within(root: str, origin: str) -> Iterator[InstallFolder]:
    targets = [f"targets/{name}/lib" for name in sorted(names_in(os.path.join(root, "targets")))]
    for folder in ("lib64", "lib", *targets, "."):
        yield InstallFolder(os.path.normpath(os.path.join(root, folder)), origin, root)


def _owner(path: str) -> int | None:
    try:
        return os.lstat(path).st_uid
    except OSError:
        return None
