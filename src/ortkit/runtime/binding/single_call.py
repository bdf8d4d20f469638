"""`session(feed)`: one call with fresh outputs. It keeps no tensor, so any number of threads can make it."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, NoReturn

from ortkit.runtime.binding import failures, non_tensor_io
from ortkit.runtime.binding.adapters import adapter_for
from ortkit.runtime.binding.adapters.base import StreamAdapter
from ortkit.runtime.binding.adapters.numpy import address_of
from ortkit.runtime.binding.engine import Engine, Views
from ortkit.runtime.binding.ordering import Sync, order_for
from ortkit.runtime.binding.single_call_fast_path import SingleCallFastPath
from ortkit.runtime.binding.tensors import Destination, UserTensor, readable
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
        self._fast_paths: dict[Hashable, SingleCallFastPath] = {}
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
            self._fast_paths[key] = SingleCallFastPath(
                engine, self.sync, inputs, made, destination, self._data_dependent
            )
        return results

    def _bind(self, feed: Mapping[str, Any]) -> _ValidatedCall:
        engine, given = self.engine, self._validate(feed)
        destination = Destination.of(given.values())
        devices = dict.fromkeys(self._outputs, destination.nearest(engine))
        with order_for(engine, self.sync, given.values(), destination, devices) as order:
            inputs = {name: readable(order, engine.signature.inputs[name], one) for name, one in given.items()}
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


def _describe(feed: Mapping[str, Any]) -> tuple[Hashable, list[int]] | None:
    """For a feed of one library's CUDA tensors, returns all that a routine relies on, and then their addresses."""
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
