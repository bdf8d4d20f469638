"""`ValidatedPath`: a binding's call with every tensor validated, and compared with the call before."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ortkit.errors import BindingError
from ortkit.runtime.binding.engine import Engine
from ortkit.runtime.binding.fast_path import FastPath, current_thread
from ortkit.runtime.binding.feedback import Feedback
from ortkit.runtime.binding.graph_capture import Graphs
from ortkit.runtime.binding.ordering import Order, Sync, order_for
from ortkit.runtime.binding.outputs import OutputPlan, validate_buffers
from ortkit.runtime.binding.run_options import Options
from ortkit.runtime.binding.tensors import Destination, UserTensor
from ortkit.runtime.binding.views import Shape, View


class _Call(NamedTuple):
    thread: object
    fed: Mapping[str, UserTensor]
    """The inputs that are not fed back."""
    shapes: Mapping[str, Shape]
    inputs: dict[str, View]
    plan: OutputPlan
    order: Order
    made: dict[str, View]
    results: dict[str, Any]

    def follows(self, other: _Call) -> bool:
        """Tells whether this call may overwrite the other's results. One thread's or stream's are not for another."""
        is_in_turn = self.thread == other.thread and self.order.streams == other.order.streams
        return is_in_turn and self.plan.destination.is_like(other.plan.destination)


class ValidatedPath:
    def __init__(
        self,
        engine: Engine,
        sync: Sync,
        outputs: Mapping[str, Any] | None = None,
        feedback: Mapping[str, str] | None = None,
        max_graphs: int = 0,
        wanted: Iterable[str] | None = None,
    ) -> None:
        """Validates the buffers and the feedback. `wanted` names the outputs to compute, if not all are."""
        self.engine, self._sync, signature = engine, sync, engine.signature
        for spec in signature.specs:
            if not spec.is_numeric:
                raise spec.error("a numeric tensor", f"{spec.type}, which can't be bound: use session(feed)")
        self._tensors = _as_dict("outputs", outputs, "output names to buffers")
        validate_buffers(engine, self._tensors)
        self._feedback = Feedback(engine, _as_dict("feedback", feedback, "output names to input names"))
        fed_back = self._feedback.devices
        for name in self._tensors:
            if name in fed_back:
                raise BindingError("output", "a buffer or feedback", "both", name)
        self._returned = [name for name in (signature.outputs if wanted is None else wanted) if name not in fed_back]
        self.graphs = Graphs(engine, max_graphs) if max_graphs else None
        self.fast_path: FastPath | None = None
        """A quick way to make the next call, if it is like the last ones."""
        self._paused: FastPath | None = None
        self._last: _Call | None = None
        self._data_dependent: set[str] = set()
        """Outputs whose shape has changed between repeats. No guess is made at it again."""

    def call(self, feed: Mapping[str, Any], options: Any = None, is_retry: bool = False) -> dict[str, Any]:
        """Validates the feed and runs the model. A call with the caller's own `RunOptions` uses no graph."""
        engine, last = self.engine, self._last
        call, given = self._begin(feed, self._sync._replace(has_waited=True) if is_retry else self._sync)
        earlier = last if last and call.follows(last) else None
        graphs = self.graphs if options is None else None
        with call.order as order:
            self._read(call, given)
            alike = earlier if earlier and call.shapes == earlier.shapes else None
            is_replay = graphs is not None and graphs.replays(call.inputs)
            fillable = {} if is_retry else self._fillable(call, alike, is_replay)
            buffers = {name: one.view for name, one in fillable.items()}
            devices = {**call.plan.devices, **self._feedback.devices}
            if graphs is not None:
                made = graphs.run(order, call.inputs, devices, buffers)
            else:
                made = engine.run(order, call.inputs, devices, buffers, options and Options.given(options))
            for name in self._returned:
                is_filled = made[name] is buffers.get(name)
                result = fillable[name] if is_filled else call.plan.deliver(order, name, made[name])
                call.results[name], call.made[name] = result.tensor, result.view
        self._feedback.keep(made, given=feed)
        self._last = call
        if len(call.fed) < len(feed):  # a new sequence, whose steps are likely to be like those of the one before
            can_resume = last and last.order.streams == order.streams and self._feedback.can_bind(call.inputs)
            self.fast_path, self._paused = (self.fast_path or self._paused) if can_resume else None, None
        else:
            self.fast_path = self._fast_path_for(call, earlier) if earlier else None
        return dict(call.results)

    def reset(self) -> None:
        self.fast_path, self._paused = None, self.fast_path or self._paused
        self._feedback.keep({}, given=())

    def use(self, sync: Sync) -> None:
        """Sets how later calls are ordered on CUDA."""
        if sync != self._sync:
            self._sync, self.fast_path, self._paused = sync, None, None

    def _begin(self, feed: Mapping[str, Any], sync: Sync) -> tuple[_Call, dict[str, UserTensor]]:
        """Examines the caller's tensors, and reads none of them yet."""
        engine, last, states = self.engine, self._last, self._feedback.states()
        names, specs = engine.signature.names_in(feed, states), engine.signature.inputs
        given = {name: UserTensor.validate(engine, specs[name], feed[name]) for name in names}
        fed = {name: one for name, one in given.items() if name not in states}
        destination = Destination.of((fed or given).values()) if given or not last else last.plan.destination
        plan = OutputPlan(engine, self._returned, self._tensors, destination)
        tensors = [*given.values(), *plan.buffers.values()]
        readers = last.order.streams if last and self._tensors else ()
        order = order_for(engine, sync, tensors, destination, plan.devices, readers)
        shapes = {name: one.view.shape for name, one in fed.items()}
        return _Call(current_thread.token, fed, shapes, {}, plan, order, {}, {}), given

    def _read(self, call: _Call, given: Mapping[str, UserTensor]) -> None:
        """Fills in the call's inputs."""
        inputs, specs = call.inputs, self.engine.signature.inputs
        inputs.update((name, call.order.readable(specs[name], one)) for name, one in given.items())
        for name, kept in self._feedback.states().items():
            state = inputs.get(name) or kept
            if state is None:
                raise specs[name].error(f"{specs[name]}, as the first state that is fed back", "nothing")
            specs[name].check(state)
            inputs[name] = inputs.pop(name, state)  # last, whether given or not: the order is part of a graph's key

    def _fillable(self, call: _Call, earlier: _Call | None, is_replay: bool = False) -> dict[str, UserTensor]:
        """Returns the tensors that a run can write into: the caller's buffers, and an earlier call's results."""
        # An input that was copied may be a view of an earlier result, and its copy would not show that.
        is_reusable = not any(given.view.layout_problem for given in call.fed.values())
        candidates = {**(self._intact_results(earlier) if earlier and is_reusable else {}), **call.plan.buffers}
        can_fill = self.engine.can_overwrite if is_replay else self.engine.can_fill
        return {name: given for name, given in candidates.items() if can_fill(name, given.view, call.inputs)}

    def _intact_results(self, call: _Call) -> dict[str, UserTensor]:
        """Returns the results that still show the memory in which they were made. The caller may change them."""
        intact = {}
        for name in call.results.keys() - self._tensors.keys() - self._data_dependent:
            with contextlib.suppress(BindingError):
                given = UserTensor.validate(self.engine, self.engine.signature.outputs[name], call.results[name])
                if _is_same_memory(given.view, call.made[name]):
                    intact[name] = given
        return intact

    def _fast_path_for(self, call: _Call, last: _Call) -> FastPath | None:
        """Returns a fast path if the call repeats the last one, as a decoder's step does even while its mask grows."""
        is_steady = self._feedback.is_steady
        is_step = bool(self._feedback.devices) and is_steady and call.shapes.keys() == last.shapes.keys()
        if not is_step and call.shapes != last.shapes:
            return None
        self._data_dependent.update(name for name, view in call.made.items() if view.shape != last.made[name].shape)
        if self.graphs is not None or self.engine.signature.returns_an_input:
            return None
        if not (is_steady and self._feedback.can_bind(call.inputs)):
            return None
        resized = {name for name, shape in call.shapes.items() if shape != last.shapes[name]}
        filled = {
            name: given for name, given in self._fillable(call, call).items() if given.address_getter(self.engine, True)
        }
        return FastPath(call.order, call.fed, call.inputs, resized, self._feedback, call.plan, filled)


def _is_same_memory(view: View, original: View) -> bool:
    return (
        view.address == original.address
        and view.layout == original.layout
        and view.is_writable
        and not view.layout_problem
    )


def _as_dict(argument: str, value: Any, content: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise BindingError(argument, f"a dict from {content}", type(value).__name__)
    return dict(value or {})
