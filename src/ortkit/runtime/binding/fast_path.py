"""`FastPath`: repeats a validated call, comparing only what can have changed since."""

from __future__ import annotations

import functools
import logging
import operator
import threading
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ortkit.runtime.binding import failures, memory
from ortkit.runtime.binding.adapters.base import AddressGetter, Field
from ortkit.runtime.binding.arguments import Arguments, Values
from ortkit.runtime.binding.engine import Views
from ortkit.runtime.binding.feedback import Feedback
from ortkit.runtime.binding.ordering import Order
from ortkit.runtime.binding.outputs import OutputPlan
from ortkit.runtime.binding.signature import TensorSpec
from ortkit.runtime.binding.tensors import UserTensor
from ortkit.runtime.binding.views import View
from ortkit.runtime.ort_compat import native_value

logger = logging.getLogger(__name__)

_UNBOUND = -1
_FEWEST_FOR_A_SNAPSHOT = 6


class _CurrentThread(threading.local):
    """Tells threads apart. Their numbers won't do: a new thread gets that of one which has ended."""

    def __init__(self) -> None:
        self.token = object()


current_thread = _CurrentThread()


class OutputShapeMismatch(Exception):
    """An output did not have the shape that was expected of it. No state has changed."""


class _InputSlot:
    """An input that keeps its library, type, shape and device. Only its address may change."""

    def __init__(
        self, arguments: Arguments, name: str, given: UserTensor, get_address: AddressGetter, buffers: list[View]
    ) -> None:
        view = given.view
        self.name, self.tensor, self.get_address = name, given.tensor, get_address
        self.bound_address = _UNBOUND if view.overlaps(buffers) else view.address
        self.values = Values(arguments, view)
        """It has only addresses that were found sound."""
        self._is_value = view.value is not None
        self._width, self._forbidden = max(view.element.bits // 8, 1), _addresses_that_overlap(view, buffers)

    def new_value(self, address: int) -> Any:
        """Returns the value to bind for the tensor, or None if that is not like the known one."""
        if not address or address % self._width or bisect_right(self._forbidden, address) % 2:
            return None
        return native_value(self.tensor) if self._is_value else self.values[address]


class _Snapshot:
    """Tells that many inputs are the same tensors, unchanged, in a few native loops instead of a call for each."""

    def __init__(self, tensors: Mapping[str, Any], mutable_fields: Iterable[Field]) -> None:
        self._pick, self._tensors = operator.itemgetter(*tensors), list(tensors.values())
        subjects: dict[Callable[[Any], object], list[object]] = {}
        for read, subject in mutable_fields:
            subjects.setdefault(read, []).append(subject)
        self._readings = [(read, group, list(map(read, group))) for read, group in subjects.items()]

    @classmethod
    def over(cls, inputs: Mapping[str, UserTensor]) -> _Snapshot | None:
        mutable_fields = [given.adapter.mutable_fields(given.tensor) for given in inputs.values()]
        if len(inputs) < _FEWEST_FOR_A_SNAPSHOT or None in mutable_fields:
            return None
        tensors = {name: given.tensor for name, given in inputs.items()}
        return cls(tensors, (field for some in mutable_fields for field in some or ()))

    def matches(self, feed: Mapping[str, Any]) -> bool:
        return all(map(operator.is_, self._pick(feed), self._tensors)) and all(
            list(map(read, group)) == readings for read, group, readings in self._readings
        )


class FastPath:
    def __init__(
        self,
        order: Order,
        fed: Mapping[str, UserTensor],
        inputs: Views,
        resized: Collection[str],
        feedback: Feedback,
        plan: OutputPlan,
        filled: Mapping[str, UserTensor],
    ) -> None:
        """Prepares the repeat of the last call. Of its `inputs`, the caller has `fed` those that are not fed back.

        The `resized` ones may change their shape. Outputs that are not `filled` in place are allocated anew.
        """
        engine = self._engine = order.engine
        self._order, self._feedback, self._plan = order, feedback, plan
        self._thread, self._fed, self._feed_size = current_thread.token, list(fed), len(fed)
        self._results = {name: filled[name].tensor if name in filled else None for name in plan.devices}
        allocated = {name: device for name, device in plan.devices.items() if name not in filled}
        self._allocated = [(name, device, memory.native_device(device)) for name, device in allocated.items()]
        buffers = {name: given.view for name, given in filled.items()}
        devices = {**allocated, **plan.devices, **feedback.devices}  # the allocated first, to be found by index
        arguments = self._arguments = Arguments(engine.native, inputs, devices, buffers)
        self._set_input, self._buffers = arguments.set_input, list(buffers.values())
        self._options = engine.quiet_options
        self._outputs = [
            (given.address_getter(engine, True), given.tensor, given.view.address) for given in filled.values()
        ]
        self._inputs: list[_InputSlot] = []
        self._other_inputs: list[tuple[TensorSpec, UserTensor, bool]] = []
        """Those that need a new view, or a copy, on each call."""
        self._examined: list[tuple[TensorSpec, UserTensor]] = []
        self._views_read: list[View] = []
        for name, given in fed.items():
            view, may_resize = given.view, name in resized
            is_direct = view.size and engine.reaches(view.device) and not (view.layout_problem or may_resize)
            if get_address := is_direct and given.address_getter(engine):
                self._inputs.append(_InputSlot(arguments, name, given, get_address, self._buffers))
            else:
                self._other_inputs.append((engine.signature.inputs[name], given, may_resize))
        are_bound = all(slot.bound_address != _UNBOUND for slot in self._inputs)
        self._snapshot = _Snapshot.over({slot.name: fed[slot.name] for slot in self._inputs}) if are_bound else None
        self._is_ordered = type(order) is not Order
        self._run = arguments.runner(self._options.waited)
        if self._is_ordered:
            self._run = functools.partial(order.run, arguments.run, self._options)
        self._only_runs = not (self._is_ordered or feedback.devices or allocated or self._other_inputs)

    def repeat(self, feed: Mapping[str, Any]) -> dict[str, Any] | None:
        """Makes the call, or runs nothing and returns None if it is no repeat. May raise `OutputShapeMismatch`."""
        try:
            difference = self._bind(feed)
        except Exception as error:
            difference = repr(error)
        if difference:
            logger.debug("leaving the fast path: %s", difference)
            return None
        try:
            if self._only_runs:
                self._run()
                return self._results.copy()
            if not self._is_ordered:
                return self._step()
            with self._order as order:
                order.keep((*feed.values(), self._views_read))
                return self._step()
        except Exception as error:
            if not failures.is_from_onnxruntime(error):
                raise
            if failures.is_output_shape_mismatch(error):
                failures.log_retry(error)
                raise OutputShapeMismatch from None
            self._engine.fail(failures.as_runtime_error(error), self._views(feed))

    def _bind(self, feed: Mapping[str, Any]) -> str | None:
        """Binds the inputs that have moved, and reads none. Returns what makes the call no repeat, if anything does."""
        if len(feed) != self._feed_size:
            return "the feed has other names"
        if current_thread.token is not self._thread:
            return "the call is from another thread"
        if self._snapshot and not self._snapshot.matches(feed):
            self._snapshot = None
        if not self._snapshot:
            for slot in self._inputs:
                tensor = slot.tensor = feed[slot.name]
                address = slot.get_address(tensor)
                if address != slot.bound_address:
                    value = slot.values.get(address) or slot.new_value(address)
                    if value is None:
                        return f"input {slot.name!r} is of another kind, or overlaps an output"
                    self._set_input(slot.name, value)
                    slot.bound_address = address
        for get_address, tensor, address in self._outputs:
            if get_address(tensor) != address:  # type: ignore[misc]
                return "an output's tensor was changed"
        if self._is_ordered and not self._order.is_current():
            return "the current stream is another"
        return self._examine_others(feed) if self._other_inputs else None

    def _examine_others(self, feed: Mapping[str, Any]) -> str | None:
        self._examined, self._views_read = [], []
        for spec, known, may_resize in self._other_inputs:
            given = UserTensor.validate(self._engine, spec, feed[spec.name])
            self._examined.append((spec, given))
            if not self._is_like(given, known, may_resize):
                return f"input {spec.name!r} is of another kind, or overlaps an output"
        return None

    def _is_like(self, given: UserTensor, known: UserTensor, may_resize: bool) -> bool:
        view = given.view
        if type(given.tensor) is not type(known.tensor) or view.device != known.view.device:
            return False
        if not self._order.has_pinned and given.is_pinned(self._engine):
            return False
        return (may_resize or view.shape == known.view.shape) and bool(
            view.layout_problem or not view.overlaps(self._buffers)
        )

    def _step(self) -> dict[str, Any]:
        arguments, order, results = self._arguments, self._order, self._results.copy()
        for spec, given in self._examined:
            self._views_read.append(order.readable(spec, given))
            self._set_input(spec.name, arguments.value_of(self._views_read[-1]))
        if self._feedback.devices:
            self._feedback.bind(arguments)
        for name, _, ort_device in self._allocated:
            arguments.set_output(name, ort_device)
        self._run()
        if self._allocated:
            for index, (name, device, _) in enumerate(self._allocated):
                made = self._engine.output(order, name, arguments.outputs[index], device)
                results[name] = self._plan.deliver(order, name, made).tensor
        self._feedback.advance()
        return results

    def _views(self, feed: Mapping[str, Any]) -> Views:
        """Returns a failed call's inputs, which may explain the failure."""
        engine, states = self._engine, self._feedback.states()
        fed = {name: UserTensor.validate(engine, engine.signature.inputs[name], feed[name]).view for name in self._fed}
        return {**fed, **{name: state for name, state in states.items() if state}}


def _addresses_that_overlap(view: View, buffers: Iterable[View]) -> list[int]:
    """Returns the addresses at which `view` would overlap a buffer, as the sorted edges of disjoint ranges."""
    length = view.span[1] - view.span[0]
    edges: list[int] = []
    for start, end in sorted(buffer.span for buffer in buffers if buffer.device == view.device):
        if edges and start - length < edges[-1]:
            edges[-1] = end
        else:
            edges += start - length + 1, end
    return edges
