"""Strings, sequences, maps and optionals can't be bound, so a model with any goes through `run`, on the host."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy
from onnxruntime import OrtValue

from ortkit.runtime.binding import memory
from ortkit.runtime.binding.adapters import NUMPY
from ortkit.runtime.binding.engine import Engine
from ortkit.runtime.binding.ordering import Order, Sync, order_for
from ortkit.runtime.binding.signature import Port
from ortkit.runtime.binding.tensors import Destination, Given, readable
from ortkit.runtime.binding.views import HOST

_CONTAINER = re.compile(r"(seq|optional)\((.*)\)")


def run(engine: Engine, feed: Mapping[str, Any]) -> dict[str, Any]:
    signature = engine.signature
    tensors: list[Given] = []
    names = signature.names_in(feed)
    examined = {name: _examined(engine, signature.inputs[name], feed[name], tensors) for name in names}
    destination = Destination.of(tensors)
    with order_for(engine, Sync(), tensors, destination, {}) as order:
        arguments = {name: _argument(order, signature.inputs[name], value) for name, value in examined.items()}
        try:
            values = engine.native.run(list(signature.outputs), arguments, engine.options.waited)
        except Exception as error:
            engine.fail(error, {name: one.view for name, one in examined.items() if signature.inputs[name].is_numeric})
        return {name: _result(order, value, destination) for name, value in zip(signature.outputs, values)}


def _examined(engine: Engine, port: Port, value: Any, tensors: list[Given]) -> Any:
    """Returns the value with each numeric tensor as a `Given`, which is also added to `tensors`."""
    if port.is_numeric:
        tensors.append(Given.at(engine, port, value))
        return tensors[-1]
    if port.type == "tensor(string)":
        return _strings(port, value)
    container = _CONTAINER.fullmatch(port.type)
    if container is None or (isinstance(value, OrtValue) and not value.is_tensor()):
        return value
    if container[1] == "optional":
        inner = Port.of(port.role, port.name, container[2], port.dims)._replace(is_scalar=port.is_scalar)
        return None if value is None else _examined(engine, inner, value, tensors)
    if not isinstance(value, (list, tuple)):
        raise port.error(f"a list, for {port.type}", type(value).__name__)
    return [_examined(engine, Port.of(port.role, port.name, container[2]), item, tensors) for item in value]


def _argument(order: Order, port: Port, value: Any) -> Any:
    """Returns what `run` takes for an examined value."""
    if type(value) is list:
        return [_argument(order, port, item) for item in value]
    if not isinstance(value, Given):
        return value
    view = memory.moved(readable(order, port, value), HOST)
    if view.element.dtype is not None:
        return view.carried()
    return OrtValue(view.value or memory.duplicate(view, HOST).value)


def _strings(port: Port, value: Any) -> Any:
    """ONNX Runtime would take any object by its `str`, which for bytes is their `repr`."""
    array = numpy.array(value, dtype=object, order="C")
    if not port.admits(array.shape):
        raise port.error(str(port), f"shape {array.shape}")
    for index, item in numpy.ndenumerate(array):
        try:
            array[index] = item if isinstance(item, str) else bytes.decode(item)
        except (TypeError, UnicodeDecodeError):
            raise port.error("strings, or bytes in UTF-8", f"{item!r:.60}") from None
    return array


def _result(order: Order, value: Any, destination: Destination) -> Any:
    """A copy: in some releases what `run` returns points into the inputs, and does not keep them alive."""
    if isinstance(value, list):
        return [_result(order, item, destination) for item in value]
    if isinstance(value, numpy.ndarray) and value.dtype != object:
        return order.result(memory.duplicate(NUMPY.view(value), HOST), destination).tensor
    return value
