"""A binding's checked path: each call is examined in full, and compared with the one before."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ortkit.errors import BindingError
from ortkit.runtime.binding.engine import Engine
from ortkit.runtime.binding.fast_path import Routine
from ortkit.runtime.binding.feedback import Feedback
from ortkit.runtime.binding.graphs import Graphs
from ortkit.runtime.binding.ordering import Order, Sync, order_for
from ortkit.runtime.binding.outputs import Delivery, checked_buffers
from ortkit.runtime.binding.run_options import Options
from ortkit.runtime.binding.tensors import Destination, Given, readable
from ortkit.runtime.binding.threads import current
from ortkit.runtime.binding.views import Shape, View


class _Call(NamedTuple):
    thread: object
    fed: Mapping[str, Given]
    """The inputs that are not fed back."""
    shapes: Mapping[str, Shape]
    inputs: dict[str, View]
    delivery: Delivery
    order: Order
    made: dict[str, View]
    results: dict[str, Any]

    def follows(self, other: _Call) -> bool:
        """Whether this call may overwrite the other's results. One thread's or stream's are not for another."""
        is_in_turn = self.thread == other.thread and self.order.streams == other.order.streams
        return is_in_turn and self.delivery.destination.is_like(other.delivery.destination)


class CheckedCalls:
    def __init__(
        self,
        engine: Engine,
        sync: Sync,
        outputs: Mapping[str, Any] | None = None,
        feedback: Mapping[str, str] | None = None,
        max_graphs: int = 0,
        wanted: Iterable[str] | None = None,
    ) -> None:
        """`wanted` names the outputs to compute, if not all are."""
        self.engine, self._sync, signature = engine, sync, engine.signature
        for port in signature.ports:
            if not port.is_numeric:
                raise port.error("a numeric tensor", f"{port.type}, which can't be bound: use session(feed)")
        self._tensors = _as_dict("outputs", outputs, "output names to buffers")
        checked_buffers(engine, self._tensors)
        self._feedback = Feedback(engine, _as_dict("feedback", feedback, "output names to input names"))
        fed_back = self._feedback.places
        for name in self._tensors:
            if name in fed_back:
                raise BindingError("output", "a buffer or feedback", "both", name)
        self._returned = [name for name in (signature.outputs if wanted is None else wanted) if name not in fed_back]
        self.graphs = Graphs(engine, max_graphs) if max_graphs else None
        self.routine: Routine | None = None
        """A quick way to make the next call, if it is like the last ones."""
        self._paused: Routine | None = None
        self._last: _Call | None = None
        self._erratic: set[str] = set()
        """Outputs whose shape has changed between repeats. No guess is made at it again."""

    def call(self, feed: Mapping[str, Any], options: Any = None, after_wrong_guess: bool = False) -> dict[str, Any]:
        """A call with `RunOptions` of the caller's is not captured."""
        engine, last = self.engine, self._last
        call, given = self._begin(feed, self._sync._replace(has_waited=True) if after_wrong_guess else self._sync)
        earlier = last if last and call.follows(last) else None
        graphs = self.graphs if options is None else None
        with call.order as order:
            self._read(call, given)
            alike = earlier if earlier and call.shapes == earlier.shapes else None
            is_replay = graphs is not None and graphs.replays(call.inputs)
            fillable = {} if after_wrong_guess else self._fillable(call, alike, is_replay)
            buffers = {name: one.view for name, one in fillable.items()}
            places = {**call.delivery.places, **self._feedback.places}
            if graphs is not None:
                made = graphs.run(order, call.inputs, places, buffers)
            else:
                made = engine.run(order, call.inputs, places, buffers, options and Options.given(options))
            for name in self._returned:
                is_filled = made[name] is buffers.get(name)
                result = fillable[name] if is_filled else call.delivery.deliver(order, name, made[name])
                call.results[name], call.made[name] = result.tensor, result.view
        self._feedback.keep(made, given=feed)
        self._last = call
        if len(call.fed) < len(feed):  # a new sequence, whose steps are likely to be like those of the one before
            can_resume = last and last.order.streams == order.streams and self._feedback.can_bind(call.inputs)
            self.routine, self._paused = (self.routine or self._paused) if can_resume else None, None
        else:
            self.routine = self._routine_for(call, earlier) if earlier else None
        return dict(call.results)

    def reset(self) -> None:
        self.routine, self._paused = None, self.routine or self._paused
        self._feedback.keep({}, given=())

    def use(self, sync: Sync) -> None:
        """Orders later calls in this way."""
        if sync != self._sync:
            self._sync, self.routine, self._paused = sync, None, None

    def _begin(self, feed: Mapping[str, Any], sync: Sync) -> tuple[_Call, dict[str, Given]]:
        """Examines the caller's tensors, and reads none of them yet."""
        engine, last, states = self.engine, self._last, self._feedback.states()
        names, ports = engine.signature.names_in(feed, states), engine.signature.inputs
        given = {name: Given.at(engine, ports[name], feed[name]) for name in names}
        fed = {name: one for name, one in given.items() if name not in states}
        destination = Destination.of((fed or given).values()) if given or not last else last.delivery.destination
        delivery = Delivery(engine, self._returned, self._tensors, destination)
        tensors = [*given.values(), *delivery.buffers.values()]
        readers = last.order.streams if last and self._tensors else ()
        order = order_for(engine, sync, tensors, destination, delivery.places, readers)
        shapes = {name: one.view.shape for name, one in fed.items()}
        return _Call(current.token, fed, shapes, {}, delivery, order, {}, {}), given

    def _read(self, call: _Call, given: Mapping[str, Given]) -> None:
        """Fills in the call's inputs."""
        inputs, ports = call.inputs, self.engine.signature.inputs
        inputs.update((name, readable(call.order, ports[name], one)) for name, one in given.items())
        for name, kept in self._feedback.states().items():
            state = inputs.get(name) or kept
            if state is None:
                raise ports[name].error(f"{ports[name]}, as the first state that is fed back", "nothing")
            ports[name].check(state)
            inputs[name] = inputs.pop(name, state)  # last, whether given or not: the order is part of a graph's key

    def _fillable(self, call: _Call, earlier: _Call | None, is_replay: bool = False) -> dict[str, Given]:
        """The tensors that a run can write into: the caller's buffers, and an earlier call's results."""
        # An input that was copied may be a view of an earlier result, and its copy would not show that.
        is_reusable = not any(given.view.flaw for given in call.fed.values())
        candidates = {**(self._intact_results(earlier) if earlier and is_reusable else {}), **call.delivery.buffers}
        can_fill = self.engine.can_overwrite if is_replay else self.engine.can_fill
        return {name: given for name, given in candidates.items() if can_fill(name, given.view, call.inputs)}

    def _intact_results(self, call: _Call) -> dict[str, Given]:
        """Those that still show the memory in which they were made. The caller may have done anything to them."""
        intact = {}
        for name in call.results.keys() - self._tensors.keys() - self._erratic:
            with contextlib.suppress(BindingError):
                given = Given.at(self.engine, self.engine.signature.outputs[name], call.results[name])
                if _is_window(given.view, call.made[name]):
                    intact[name] = given
        return intact

    def _routine_for(self, call: _Call, last: _Call) -> Routine | None:
        """A decoder's steps count as repeats even if an input, such as a mask, grows along with its caches."""
        is_steady = self._feedback.is_steady
        is_step = bool(self._feedback.places) and is_steady and call.shapes.keys() == last.shapes.keys()
        if not is_step and call.shapes != last.shapes:
            return None
        self._erratic.update(name for name, view in call.made.items() if view.shape != last.made[name].shape)
        if self.graphs is not None or self.engine.signature.returns_an_input:
            return None
        if not (is_steady and self._feedback.can_bind(call.inputs)):
            return None
        resized = {name for name, shape in call.shapes.items() if shape != last.shapes[name]}
        filled = {name: given for name, given in self._fillable(call, call).items() if given.locator(self.engine, True)}
        return Routine(call.order, call.fed, call.inputs, resized, self._feedback, call.delivery, filled)


def _is_window(view: View, onto: View) -> bool:
    return view.address == onto.address and view.layout == onto.layout and view.is_writable and not view.flaw


def _as_dict(argument: str, value: Any, content: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise BindingError(argument, f"a dict from {content}", type(value).__name__)
    return dict(value or {})
