"""Finds out where a session reads each input and writes each output: on its device, or on the host."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy

from ortkit.catalog.providers import device_named
from ortkit.runtime import ort_compat
from ortkit.runtime.binding import dtypes, memory
from ortkit.runtime.binding.arguments import Arguments
from ortkit.runtime.binding.run_options import run_options
from ortkit.runtime.binding.signature import Signature
from ortkit.runtime.binding.views import HOST, MemoryDevice, View
from ortkit.runtime.ort_compat import native

_MARK = b"\xa5\x5a\xc3\x3c\x96\x69\xe1\x1e"


def is_on_host(session: Any) -> bool:
    return all(device_named(name).memory == "cpu" for name in session.get_providers())


def of_inputs(session: Any, device: MemoryDevice) -> dict[str, MemoryDevice]:
    names = [node.name for node in session.get_inputs()]
    if device.kind == "cuda" and not ort_compat.REPORTS_IO_DEVICES:
        return {name: HOST if _is_read_on_host(session, name) else device for name in names}
    return _reported(session, "get_input_memory_infos", names, device)


def of_outputs(session: Any, device: MemoryDevice) -> dict[str, MemoryDevice]:
    return _reported(session, "get_output_memory_infos", [node.name for node in session.get_outputs()], device)


def copies_on_default_stream(
    session: Any, signature: Signature, outputs: Mapping[str, MemoryDevice], pool: memory.Memory
) -> bool:
    """Tells whether a run may write an output on CUDA's default stream, and not on the session's.

    It does so for a model with no node on the GPU, and for an output that is a constant. A constant has a fixed
    shape, and is copied before the first node, so it is the one output that a cancelled run writes.
    """
    if any(outputs.get(name, HOST) == HOST for name in signature.outputs):
        return True
    fixed = (spec for spec in signature.outputs.values() if all(type(size) is int for size in spec.dims))
    buffers = {spec.name: pool.allocate(spec.dims, spec.element) for spec in fixed}  # type: ignore[arg-type]
    heads = [_head(buffer) for buffer in buffers.values()]
    if not any(head.size for head in heads):
        return False
    marks = [memory.duplicate(_bytes_of(numpy.frombuffer(_MARK[: head.size], "uint8")), HOST) for head in heads]
    memory.copy(zip(marks, heads))
    cancelled = run_options(quiet=True)
    cancelled.terminate = True
    with contextlib.suppress(Exception):
        Arguments(session, {}, dict.fromkeys(buffers, pool.device), buffers).run(cancelled)
    memory.copy(zip(heads, marks))
    return any(mark.as_numpy().tobytes() != _MARK[: mark.size] for mark in marks)


def _head(view: View) -> View:
    return View(view.address, (min(view.size, len(_MARK)),), dtypes.named("uint8"), view.device, view.owner)


def _bytes_of(array: Any) -> View:
    return View(array.ctypes.data, array.shape, dtypes.named("uint8"), HOST, array)


def _reported(session: Any, method: str, names: list[str], device: MemoryDevice) -> dict[str, MemoryDevice]:
    """Returns the devices that the session reports: none before 1.23, or for a provider whose memory is not bound."""
    if is_on_host(session):
        return dict.fromkeys(names, HOST)
    if device == HOST or not ort_compat.REPORTS_IO_DEVICES:
        return {}
    on_host = (info.name.lower() in ("cpu", "cudapinned") for info in getattr(session, method)())
    return {name: HOST if is_there else device for name, is_there in zip(names, on_host)}


def _is_read_on_host(session: Any, name: str) -> bool:
    """Tells whether the model reads the input on the host, in a release that does not report it.

    It binds an empty tensor on a device that nothing copies from. The refusal names where it was to go.
    """
    nowhere = native.OrtDevice(native.OrtDevice.npu(), native.OrtDevice.default_memory(), 0)
    try:
        native.SessionIOBinding(ort_compat.native_session(session)).bind_input(name, nowhere, numpy.float32, [0], 64)
    except RuntimeError as error:
        return "to Device:[DeviceType:0 " in str(error)
    return False
