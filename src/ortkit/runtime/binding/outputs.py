"""`OutputPlan`: gives a binding's outputs to the caller, in the caller's buffers or as new tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ortkit.runtime.binding.engine import Engine
from ortkit.runtime.binding.ordering import Order
from ortkit.runtime.binding.tensors import Destination, UserTensor, writable
from ortkit.runtime.binding.views import View


def validate_buffers(engine: Engine, tensors: Mapping[str, Any]) -> dict[str, UserTensor]:
    buffers: dict[str, UserTensor] = {}
    for name, tensor in tensors.items():
        spec = engine.signature.output(name)
        buffer = writable(engine, spec, tensor)
        for other_name, other in buffers.items():
            if buffer.view.overlaps([other.view]):
                raise spec.error("a buffer of its own", f"one that shares memory with that of {other_name!r}")
        buffers[name] = buffer
    return buffers


class OutputPlan:
    def __init__(self, engine: Engine, names: Iterable[str], tensors: Mapping[str, Any], destination: Destination):
        self._engine, self.destination = engine, destination
        self.buffers = validate_buffers(engine, tensors)
        nearest = destination.nearest(engine)
        self.devices = {name: self.buffers[name].view.device if name in tensors else nearest for name in names}
        """Where each output is to be made."""

    def deliver(self, order: Order, name: str, made: View) -> UserTensor:
        """Returns the caller's tensor for an output that was made in new memory."""
        if name not in self.buffers:
            return order.result(made, self.destination)
        spec = self._engine.signature.outputs[name]
        buffer = writable(self._engine, spec, self.buffers[name].tensor)  # the fast path may not have looked at it
        if buffer.view.shape != made.shape:
            raise spec.error(f"a buffer for {made}, which these inputs give", str(buffer.view))
        order.copy([(made, buffer.view)])
        return buffer
