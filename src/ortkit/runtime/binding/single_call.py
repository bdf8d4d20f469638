"""`session(feed)`: one call with fresh outputs. It keeps no tensor, so any number of threads can make it."""

from __future__ import annotations

import logging
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple, NoReturn

from ortkit.runtime.binding import failures, memory, non_tensor_io
from ortkit.runtime.binding.adapters import adapter_for
from ortkit.runtime.binding.adapters.base import Allocator, StreamAdapter
from ortkit.runtime.binding.adapters.numpy import address_of
from ortkit.runtime.binding.arguments import Arguments, Values
from ortkit.runtime.binding.engine import Engine, Views
from ortkit.runtime.binding.ordering import Sync, order_for
from ortkit.runtime.binding.tensors import Destination, UserTensor
from ortkit.vendors.nvidia.cuda import driver

logger = logging.getLogger(__name__)

_MOST_FAST_PATHS = 64


class _ValidatedCall(NamedTuple):
    inputs: Views
    made: Views
    destination: Destination
    results: dict[str, Any]


class SingleCall:
    def __init__(self, engine: Engine, sync: Sync) -> None:
        self.engine, self.sync, signature = engine, sync, engine.signature
        self._outputs = list(signature.outputs)
        self._is_numeric = all(spec.is_numeric for spec in signature.specs)
        # `run` makes only NumPy's own types, and some releases answer with the very input if an output is one.
        suits_run = all(spec.element.dtype is not None for spec in signature.specs) and not signature.returns_an_input
        self._dtypes = {name: spec.element.dtype for name, spec in signature.inputs.items() if suits_run}
        self._required = set(signature.required)
        self._scalars = [name for name, spec in signature.inputs.items() if spec.is_scalar]
        self._fast_paths: dict[Hashable, _FastPath] = {}
        self._data_dependent: set[str] = set()
        """Outputs whose shape has depended on the data. No guess is made at it again."""

    def __call__(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        with self.engine.lock:
            if self.sync.by_stream and self._is_numeric and (description := _describe(feed)):
                return self._in_stream_order(feed, *description)
            results = self.through_run(feed)
            if results is not None:
                return results
            return self._bind(feed).results if self._is_numeric else non_tensor_io.run(self.engine, feed)

    def through_run(self, feed: Mapping[str, Any]) -> dict[str, Any] | None:
        """Makes the call through `run`, which is quicker than binding once, or returns None if that is not sound."""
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
            self._fail(error, feed)
        return dict(zip(self._outputs, map(adapter.from_array, values)))

    def _in_stream_order(self, feed: Mapping[str, Any], key: Hashable, addresses: list[int]) -> dict[str, Any]:
        fast_path = self._fast_paths.get(key)
        if fast_path is None:
            logger.debug("leaving the fast path: no earlier call had such inputs")
        else:
            try:
                return fast_path.run(feed, addresses)
            except Exception as error:
                if not failures.is_from_onnxruntime(error):
                    raise
                if not failures.is_output_shape_mismatch(error):
                    self._fail(failures.as_runtime_error(error), feed)
                failures.log_retry(error)
        engine, (inputs, made, destination, results) = self.engine, self._bind(feed)
        if fast_path:
            self._data_dependent.update(name for name, view in made.items() if view.shape != fast_path.shapes[name])
        if all(view.device == engine.device for view in inputs.values()) and not engine.signature.returns_an_input:
            if len(self._fast_paths) == _MOST_FAST_PATHS:
                self._fast_paths.clear()
            inputs = {name: inputs[name] for name in feed}
            self._fast_paths[key] = _FastPath(engine, self.sync, inputs, made, destination, self._data_dependent)
        return results

    def _bind(self, feed: Mapping[str, Any]) -> _ValidatedCall:
        engine, given = self.engine, self._validate(feed)
        destination = Destination.of(given.values())
        devices = dict.fromkeys(self._outputs, destination.nearest(engine))
        with order_for(engine, self.sync, given.values(), destination, devices) as order:
            inputs = {name: order.readable(engine.signature.inputs[name], one) for name, one in given.items()}
            made = engine.run(order, inputs, devices, {})
            results = {name: order.result(made[name], destination).tensor for name in devices}
        return _ValidatedCall(inputs, made, destination, results)

    def _fail(self, error: Exception, feed: Mapping[str, Any]) -> NoReturn:
        self.engine.fail(error, {name: given.view for name, given in self._validate(feed).items()})

    def _validate(self, feed: Mapping[str, Any]) -> dict[str, UserTensor]:
        engine, signature = self.engine, self.engine.signature
        return {
            name: UserTensor.validate(engine, signature.inputs[name], feed[name]) for name in signature.names_in(feed)
        }


class _FastPath:
    """Repeats a call in stream order. It keeps no tensor alive, and any thread may use it inside the engine's lock.

    In stream order a result must come from its library's pool. A validated call learns the result's shape from the
    run, and copies it. This expects the same shape again, so the run fills the result itself.
    """

    def __init__(
        self,
        engine: Engine,
        sync: Sync,
        inputs: Views,
        made: Views,
        destination: Destination,
        data_dependent: Collection[str],
    ) -> None:
        """Prepares the repeat of a validated call, whose `inputs` are in the order of its feed."""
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
        """Makes the call. Raises ONNX Runtime's error as it is, also for an output of another shape."""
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


def _describe(feed: Mapping[str, Any]) -> tuple[Hashable, list[int]] | None:
    """Returns the key of a fast path and the tensors' addresses, for a feed of one library's CUDA tensors."""
    kind: type = type(next(iter(feed.values()), None)) if type(feed) is dict else object
    adapter = adapter_for(kind)
    if not isinstance(adapter, StreamAdapter):
        return None
    key: list[Hashable] = [kind, *feed]
    addresses = []
    for tensor in feed.values():
        description = adapter.describe(tensor) if type(tensor) is kind else None
        if description is None:
            return None
        key.append(description[0])
        addresses.append(description[1])
    return tuple(key), addresses
