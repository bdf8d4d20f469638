"""How a binding's outputs reach the caller: in buffers of the caller's, or as tensors of the inputs' library."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ortkit.runtime.binding.engine import Engine
from ortkit.runtime.binding.ordering import Order
from ortkit.runtime.binding.tensors import Destination, Given, writable
from ortkit.runtime.binding.views import View


def checked_buffers(engine: Engine, tensors: Mapping[str, Any]) -> dict[str, Given]:
    buffers: dict[str, Given] = {}
    for name, tensor in tensors.items():
        port = engine.signature.output(name)
        buffer = writable(engine, port, tensor)
        for other_name, other in buffers.items():
            if buffer.view.overlaps([other.view]):
                raise port.error("a buffer of its own", f"one that shares memory with that of {other_name!r}")
        buffers[name] = buffer
    return buffers


class Delivery:
    def __init__(self, engine: Engine, names: Iterable[str], tensors: Mapping[str, Any], destination: Destination):
        self._engine, self.destination = engine, destination
        self.buffers = checked_buffers(engine, tensors)
        nearest = destination.nearest(engine)
        self.places = {name: self.buffers[name].view.place if name in tensors else nearest for name in names}
        """Where each output is to be made."""

    def deliver(self, order: Order, name: str, made: View) -> Given:
        """Returns the caller's tensor for an output that was made in new memory."""
        if name not in self.buffers:
            return order.result(made, self.destination)
        port = self._engine.signature.outputs[name]
        buffer = writable(self._engine, port, self.buffers[name].tensor)  # a routine's may have changed
        if buffer.view.shape != made.shape:
            raise port.error(f"a buffer for {made}, which these inputs give", str(buffer.view))
        order.copy([(made, buffer.view)])
        return buffer
