"""Finds what a build from source would have to work with on this machine."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ortkit.records.facts import Facts
from ortkit.records.machine import Toolchain
from ortkit.util.folders import head_of
from ortkit.util.versions import major
from ortkit.vendors.nvidia import catalog

_LONGEST_HEADER = 4 << 20
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def read_toolchain(facts: Facts, cuda: str | None) -> Toolchain:
    """Returns the toolkit, cuDNN, memory and processors at hand. `cuda` narrows the search to that major."""
    toolkits = [(home, _cuda_version(home)) for home in _cuda_homes(facts) if any(Path(home).glob("bin/nvcc*"))]
    fitting = (found for found in toolkits if found[1] and major(cuda) in (None, major(found[1])))
    home, version = next(fitting, (None, None))
    cudnn_home, cudnn = next(_cudnn_homes(facts, home, major(version)), (None, None))
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Toolchain(home, version, cudnn_home, cudnn, min(_memory_limits(), default=0), processors)


def _cuda_homes(facts: Facts) -> Iterator[str]:
    yield from (os.environ[name] for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT") if os.environ.get(name))
    if nvcc := shutil.which("nvcc"):
        yield str(Path(nvcc).resolve().parents[1])
    yield "/usr/local/cuda"
    yield from sorted(map(str, Path("/usr/local").glob("cuda-*")), reverse=True)
    yield from (copy.home for copy in facts.copies)


def _cuda_version(home: str) -> str | None:
    number = _defined("CUDART_VERSION", _headers(home, "cuda_runtime_api.h"))
    return f"{number // 1000}.{number % 1000 // 10}" if number else None


def _cudnn_homes(facts: Facts, cuda_home: str | None, cuda: int | None) -> Iterator[tuple[str, str]]:
    """Yields each cuDNN that has its headers, as NVIDIA's wheels do, with its version."""
    copies = [
        c for c in facts.copies if catalog.of_family("cudnn", [c.soname]) and cuda in (None, c.cuda_major or cuda)
    ]
    named = (os.environ.get("CUDNN_HOME"), os.environ.get("CUDNN_PATH"), cuda_home)
    for home in filter(
        None, [*named, *(str(home) for copy in copies for home in list(Path(copy.path).parents)[1:4]), "/usr"]
    ):
        headers = _headers(home, "cudnn_version*.h")
        if number := _defined("CUDNN_MAJOR", headers):
            yield home, f"{number}.{_defined('CUDNN_MINOR', headers) or 0}"


def _headers(home: str, name: str) -> list[Path]:
    return [
        path
        for folder in ("include", "include/*-linux-gnu", "targets/*/include", "include/[0-9]*")
        for path in Path(home).glob(f"{folder}/{name}")
    ]


def _defined(macro: str, headers: Iterable[Path]) -> int | None:
    matches = (re.search(rf"#define\s+{macro}\s+([0-9]+)", head_of(str(header), _LONGEST_HEADER)) for header in headers)
    return next((int(match[1]) for match in matches if match), None)


def _memory_limits() -> Iterator[int]:
    if sys.platform == "win32":
        from ortkit.standalone import windows

        yield windows.free_memory()
    yield from (int(kibibytes) << 10 for kibibytes in re.findall(r"MemAvailable:\s*([0-9]+)", head_of("/proc/meminfo")))
    yield from (int(text) for text in map(head_of, _MEMORY_LIMITS) if text.strip().isdecimal())
