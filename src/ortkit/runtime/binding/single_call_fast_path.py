"""`SingleCallFastPath`: the hot path of `session(feed)` in stream order.

There a result must come from its library's pool. A checked call learns its shape from the run, and copies it. A routine
expects the same shape again, so the run fills the result itself.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ortkit.runtime.binding import memory
from ortkit.runtime.binding.adapters.base import Allocator, StreamAdapter
from ortkit.runtime.binding.arguments import Arguments, Values
from ortkit.runtime.binding.engine import Engine, Views
from ortkit.runtime.binding.ordering import Sync, order_for
from ortkit.runtime.binding.tensors import Destination


class SingleCallFastPath:
    """It keeps no tensor alive. Any thread may use it, inside the engine's lock."""

    def __init__(
        self,
        engine: Engine,
        sync: Sync,
        inputs: Views,
        made: Views,
        destination: Destination,
        data_dependent: Collection[str],
    ) -> None:
        """Takes the parts of a checked call, with `inputs` in the order of its feed."""
        adapter, device = destination.adapter, engine.device
        assert isinstance(adapter, StreamAdapter)
        self._engine, self._sync, self._adapter = engine, sync, adapter
        self._places = dict.fromkeys(made, device)
        arguments = self._arguments = Arguments(engine.native, inputs, self._places, {})
        self._inputs = [(name, Values(arguments, view)) for name, view in inputs.items()]
        self._order = order_for(engine, sync, (), destination, self._places)
        self.shapes = {name: view.shape for name, view in made.items()}
        self._filled: list[tuple[str, Allocator, Values]] = []
        self._allocated: list[tuple[str, int]] = []
        for index, (name, view) in enumerate(made.items()):
            is_bindable = destination.adapter_for(view.element) is adapter and engine.can_point_at(view)
            if is_bindable and name not in data_dependent and engine.can_fill(name, view, inputs):
                new = adapter.allocator(view.shape, view.element, destination.like)
                self._filled.append((name, new, Values(arguments, view)))
            else:
                self._allocated.append((name, index))

    def run(self, feed: Mapping[str, Any], addresses: list[int]) -> dict[str, Any]:
        """Raises ONNX Runtime's error as it is, for a wrong guess too."""
        engine, arguments = self._engine, self._arguments
        results: dict[str, Any] = dict.fromkeys(self._places)
        for (name, values), address in zip(self._inputs, addresses):
            arguments.set_input(name, values[address])
        if not self._order.is_current():
            self._order = order_for(engine, self._sync, (), self._destination(feed), self._places)
        with self._order as order:
            order.keep(tuple(feed.values()))
            for name, new, values in self._filled:
                results[name], address = new()
                arguments.set_output_value(name, values[address])
            order.run(arguments.run, engine.quiet_options)
            for name, value in self._taken_outputs():
                made = engine.output(order, name, value, engine.device)
                results[name] = order.result(made, self._destination(feed)).tensor
        return results

    def _taken_outputs(self) -> list[tuple[str, Any]]:
        """Returns the values that the run has allocated, and has the next run allocate new ones."""
        values = [(name, self._arguments.outputs[index]) for name, index in self._allocated]
        for name, _ in values:
            self._arguments.set_output(name, memory.native_device(self._engine.device))
        return values

    def _destination(self, feed: Mapping[str, Any]) -> Destination:
        first = next(name for name in self._engine.signature.inputs if name in feed)
        return Destination(self._adapter, self._engine.device, feed[first])
