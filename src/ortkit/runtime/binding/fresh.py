"""`session(feed)`: one call with fresh outputs. It keeps no tensor, so any number of threads can make it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ortkit.runtime.binding import objects
from ortkit.runtime.binding.adapters import adapter_for
from ortkit.runtime.binding.adapters.numpy import address_of
from ortkit.runtime.binding.engine import Engine, Views
from ortkit.runtime.binding.ordering import Order, Sync, order_for
from ortkit.runtime.binding.tensors import Destination, Given, readable
from ortkit.runtime.binding.views import Shape
from ortkit.runtime.cuda import driver

_MOST_REMEMBERED = 256


class FreshCall:
    def __init__(self, engine: Engine, sync: Sync) -> None:
        self.engine, self.sync, signature = engine, sync, engine.signature
        self._outputs = list(signature.outputs)
        self._is_numeric = all(port.is_numeric for port in signature.ports)
        # `run` makes only NumPy's own types, and some releases answer with the very input if an output is one.
        suits_run = all(port.element.dtype is not None for port in signature.ports) and not signature.returns_an_input
        self._dtypes = {name: port.element.dtype for name, port in signature.inputs.items() if suits_run}
        self._required = set(signature.required)
        self._scalars = [name for name, port in signature.inputs.items() if port.is_scalar]
        self._shapes: dict[tuple[object, ...], dict[str, Shape]] = {}
        """In stream order, the shapes of the outputs that a run can fill, for inputs of shapes seen before."""
        self._erratic: set[str] = set()
        """Outputs whose shape has depended on the data. No guess is made at it again."""

    def __call__(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        with self.engine.lock:
            results = self.through_run(feed)
            if results is not None:
                return results
            return self._bind(feed) if self._is_numeric else objects.run(self.engine, feed)

    def through_run(self, feed: Mapping[str, Any]) -> dict[str, Any] | None:
        """For host tensors of one library and the right types, where `run` is sound and beats binding for one call."""
        if not (self._dtypes and type(feed) is dict):
            return None
        kind: type = type(next(iter(feed.values()), None))
        engine, adapter, arrays = self.engine, adapter_for(kind), {}
        if adapter is None or not self._required <= feed.keys():
            return None
        for name, tensor in feed.items():
            array = arrays[name] = adapter.as_array(tensor) if type(tensor) is kind else None
            if array is None or name not in self._dtypes or array.dtype != self._dtypes[name]:
                return None
        if self._scalars and any(feed[name].ndim for name in self._scalars if name in feed):
            return None
        if engine.gpu and any(driver.is_pinned(address_of(array)) for array in arrays.values()):
            return None
        try:
            values = engine.native.run(self._outputs, arrays, engine.options.waited)
        except Exception as error:
            engine.fail(error, {name: given.view for name, given in self._take(feed).items()})
        return dict(zip(self._outputs, map(adapter.from_array, values)))

    def _bind(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        engine, given = self.engine, self._take(feed)
        destination = Destination.of(given.values())
        places = dict.fromkeys(self._outputs, destination.nearest(engine))
        with order_for(engine, self.sync, given.values(), destination, places) as order:
            inputs = {name: readable(order, engine.signature.inputs[name], one) for name, one in given.items()}
            key = tuple((name, view.shape) for name, view in inputs.items()) if self.sync.by_stream else ()
            results = self._guessed_results(order, key, destination)
            made = engine.run(order, inputs, places, {name: result.view for name, result in results.items()})
            if key and not (results and all(made[name] is result.view for name, result in results.items())):
                results = {}
                self._remember(key, inputs, made)
            return {name: (results.get(name) or order.result(made[name], destination)).tensor for name in places}

    def _guessed_results(self, order: Order, key: tuple[object, ...], destination: Destination) -> dict[str, Given]:
        """Where a result must be its library's own, a run that fills it saves a copy."""
        results = {}
        for name, shape in self._shapes.get(key, {}).items():
            element = self.engine.signature.outputs[name].element
            if name not in self._erratic and (result := order.new_result(shape, element, destination)):
                results[name] = result
        return results

    def _remember(self, key: tuple[object, ...], inputs: Views, made: Views) -> None:
        self._erratic.update(name for name, shape in self._shapes.get(key, {}).items() if made[name].shape != shape)
        if len(self._shapes) >= _MOST_REMEMBERED:
            self._shapes.clear()
        engine = self.engine
        fillable = (name for name, view in made.items() if engine.can_fill(name, view, inputs))
        self._shapes[key] = {
            name: made[name].shape
            for name in fillable
            if made[name].place == engine.place and engine.can_point_at(made[name])
        }

    def _take(self, feed: Mapping[str, Any]) -> dict[str, Given]:
        engine, signature = self.engine, self.engine.signature
        return {name: Given.at(engine, signature.inputs[name], feed[name]) for name in signature.names_in(feed)}
