"""Calls a binding on tensors that stay on the device, as a program that chains models would."""

from __future__ import annotations

from typing import Any

from ortkit.check.report import CheckReport
from ortkit.models.arrays import Feed
from ortkit.models.read import message_of
from ortkit.runtime.binding import dtypes, memory
from ortkit.runtime.binding.adapters import NUMPY, ORTVALUE
from ortkit.runtime.binding.binding import Binding
from ortkit.runtime.binding.engine import Engine
from ortkit.runtime.binding.graph_capture import CaptureUnsupportedError
from ortkit.runtime.binding.views import HOST, WEBGPU


class BoundCall:
    def __init__(self, session: Any, binding: Binding, feed: Feed) -> None:
        engine, self._binding = Engine.of(session), binding
        self._feed = dict(feed)
        self._outputs: dict[str, Any] = {}
        for name, array in feed.items():
            if (device := engine.input_devices.get(name, engine.device)) != HOST:
                self._feed[name] = ORTVALUE.wrap(memory.duplicate(NUMPY.view(array), device), None)
        # A call on WebGPU returns with its work still queued. To read one number back waits for all of that.
        devices = (WEBGPU, HOST) if engine.device == WEBGPU else ()
        self._fence = [memory.at(device).allocate((1,), dtypes.named("float32")) for device in devices]

    def __call__(self) -> None:
        self._outputs = self._binding(self._feed)
        if self._fence:
            memory.copy([(self._fence[0], self._fence[1])])

    def results(self) -> dict[str, Any]:
        """Returns the outputs of the last call, as NumPy's arrays."""
        return {name: _downloaded(output) for name, output in self._outputs.items()}


def why_not_timed(error: Exception, report: CheckReport) -> str:
    """Returns why a model can't be bound or captured, in a few words."""
    if isinstance(error, CaptureUnsupportedError):
        return f"{report.device} captures no graphs in ONNX Runtime {report.onnxruntime}"
    if report.cpu_nodes and "have not been partitioned" in str(error):
        return "a graph can't hold the nodes that are left on the CPU"
    return message_of(error.__cause__ or error)


def _downloaded(output: Any) -> Any:
    if ORTVALUE.handles(type(output)):
        return NUMPY.wrap(memory.duplicate(ORTVALUE.view(output), HOST), None)
    return output
