"""Sees `import onnxruntime` through, and puts the guard into the package."""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import re
import sys
from typing import Any, Callable

from .. import providers
from . import client, patch_session
from .requested import is_gpu

_GPU_FLAVOUR = re.compile(r"(?:onnxruntime|ort_nightly)_(gpu|directml|openvino|rocm|migraphx|qnn|cann)-.+-info")
_DEVICE_QUERIES = ("get_available_providers", "get_device")


def import_guarded(ort: Any, execute: Callable[[], None]) -> None:
    _mark_this_process()
    try:
        _import_with_libraries(execute)
    except Exception:
        _report_unusable()
        raise
    if not hasattr(ort, "InferenceSession"):
        _report_unusable()
    elif not hasattr(ort.InferenceSession, "_create_inference_session"):
        client.report(unguarded=f"the `onnxruntime` in {ort.__file__}, which ortkit does not know")
    else:
        patch_session.make_strict(ort)
        if not any(map(is_gpu, ort.get_available_providers())):
            for name in _DEVICE_QUERIES:
                setattr(ort, name, _reporting_lost_gpu(getattr(ort, name)))


@functools.lru_cache(maxsize=None)
def _mark_this_process() -> object:
    """A mapping of this file, which a fork keeps and an exec drops, as they do the guard. See `launch.strays`."""
    with contextlib.suppress(OSError), open(__file__, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if sys.platform == "linux" else None
    return None


def _import_with_libraries(execute: Callable[[], None]) -> None:
    """The native module of some builds links the CUDA runtime."""
    try:
        execute()
    except ImportError:
        linked = client.ask("import").get("libraries")
        if not linked:
            raise
        providers.load_libraries(linked)
        execute()


@functools.lru_cache(maxsize=None)
def _report_unusable() -> None:
    finding = client.ask("package", device=_gpu_flavour() or "cpu", probe=True).get("finding")
    client.report(finding=finding, context="the program imports an onnxruntime that does not work.\n")


def _reporting_lost_gpu(function: Callable[[], Any]) -> Callable[[], Any]:
    @functools.wraps(function)
    def reporting() -> Any:
        _report_lost_gpu()
        return function()

    return reporting


@functools.lru_cache(maxsize=None)
def _report_lost_gpu() -> None:
    """The program is about to choose the CPU. If a GPU build is installed, that was not its user's choice."""
    flavour = _gpu_flavour()
    if flavour:
        finding = client.ask("package", device=flavour, probe=False).get("finding")
        client.report(finding=finding, context="the program looks for a GPU provider, and is offered none.\n")


def _gpu_flavour() -> str | None:
    """Such as `gpu` or `directml`, each of which is also the name of its device."""
    for folder in sys.path:
        with contextlib.suppress(OSError, TypeError, ValueError):
            for match in filter(None, map(_GPU_FLAVOUR.fullmatch, os.listdir(folder or "."))):
                return match[1]
    return None
