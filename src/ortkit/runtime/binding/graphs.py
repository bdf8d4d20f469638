"""Captured graphs: one for each set of input shapes, each with buffers of its own that never move."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping
from typing import Any

import onnxruntime

from ortkit.errors import BindingError, OrtkitError
from ortkit.runtime.binding import memory, rehearsal
from ortkit.runtime.binding.engine import Engine, Views, bind_input, bind_output, run_options
from ortkit.runtime.binding.recipe import CAPTURES
from ortkit.runtime.binding.views import HOST, WEBGPU, Place, View

# No two graphs of a process share a number, and these are far from any that a caller picks for the same session.
_numbers = itertools.count(1 << 20)


class Graphs:
    """Runs like an `Engine`. Shapes that come after `limit` is reached run without a graph, so nothing thrashes."""

    def __init__(self, engine: Engine, limit: int) -> None:
        self._plain = engine
        self._capturing = engine if engine.recipe.captures else _capturing_twin(engine)
        self._limit = limit if engine.recipe.numbers_graphs else 1
        self._graphs: dict[tuple[object, ...], _Graph] = {}
        _refuse_host_tensors("input", self._capturing.input_homes, engine.place)
        # To capture, WebGPU takes over nodes of int64 that it otherwise leaves to the CPU, and drops the upper half.
        for each in (self._capturing, engine):
            _refuse_host_tensors("output", each.output_homes, engine.place)

    def __len__(self) -> int:
        return len(self._graphs)

    def run(self, inputs: Views, places: Mapping[str, Place], buffers: Views) -> dict[str, View]:
        key = tuple((name, view.shape) for name, view in inputs.items())
        graph = self._graphs.get(key)
        if graph is None:
            made = self._plain.run(inputs, places, buffers)  # which also tells the outputs' shapes
            if len(self._graphs) < self._limit and any(name not in inputs for name in made):
                self._graphs[key] = _Graph(self._capturing, inputs, made)
            return made
        outputs = graph.replay(inputs)
        return {name: _copied(outputs[name], buffers.get(name), place) for name, place in places.items()}


class _Graph:
    def __init__(self, engine: Engine, inputs: Views, outputs: Views) -> None:
        number, self._io = next(_numbers), engine.new_io()
        self._inputs = {name: _stable(view, engine) for name, view in inputs.items()}
        self._outputs = {name: self._inputs.get(name) or _stable(view, engine) for name, view in outputs.items()}
        for name, view in self._inputs.items():
            bind_input(self._io, name, view)
        for name, view in self._outputs.items():
            if name not in inputs:
                bind_output(self._io, name, view)
        self._run = engine.runner(self._io, run_options(number))
        weakref.finalize(self, _release, engine, number).atexit = False
        is_in_doubt = engine.place == WEBGPU  # CUDA records all of a stream's work, or fails
        try:
            self.replay({name: rehearsal.unlike(view) for name, view in inputs.items()} if is_in_doubt else inputs)
        except Exception as error:
            raise BindingError("graph=True", "a model whose run can be captured", f"this failure: {error}") from error
        if is_in_doubt:
            self._rehearse(inputs, outputs)

    def _rehearse(self, inputs: Views, expected: Views) -> None:
        """Whatever the graph has left out keeps a value that is wrong for these inputs."""
        computed = [name for name in expected if name not in inputs]
        for name in computed:
            memory.copy(rehearsal.unlike(expected[name]), self._outputs[name])
        replayed = self.replay(inputs)
        for name in computed:
            if not rehearsal.is_close(replayed[name], expected[name]):
                received = "one that a replay gets wrong, as after a final Reshape or Identity, an LSTM, or chance"
                raise BindingError("output", "a tensor that a graph computes, for graph=True", received, name)

    def replay(self, inputs: Views) -> Views:
        for name, view in inputs.items():
            memory.copy(view, self._inputs[name])
        self._run()
        return self._outputs


def _stable(view: View, engine: Engine) -> View:
    return memory.allocate(view.shape, view.element, engine.place)


def _copied(output: View, buffer: View | None, place: Place) -> View:
    return memory.copy(output, buffer) if buffer and buffer.shape == output.shape else memory.duplicate(output, place)


def _release(engine: Engine, number: int) -> None:
    release: Any = getattr(engine.native, "release_captured_graph", None)
    if release:
        with engine.lock:
            release(number)


def _capturing_twin(engine: Engine) -> Engine:
    provider = engine.recipe.provider
    if provider not in CAPTURES or engine.place == HOST:
        able = f"a provider that captures graphs in ONNX Runtime {onnxruntime.__version__} ({', '.join(CAPTURES)})"
        raise BindingError("graph=True", able, provider)
    recipe = engine.recipe.with_capture(True)
    try:
        return Engine(recipe.make(), recipe)
    except OrtkitError as error:
        raise BindingError("graph=True", "the session's model", f"another: {error}") from None
    except Exception as error:
        expected = f"a model that runs wholly on {provider}, with no control flow"
        raise BindingError("graph=True", expected, f"this refusal: {error}") from error


def _refuse_host_tensors(role: str, homes: Mapping[str, Place], device: Place) -> None:
    """A graph records only the device's work, so what the host reads or writes would stay as at the capture."""
    for name, home in homes.items():
        if home == HOST:
            expected = f"a tensor that only {device} touches, for graph=True"
            raise BindingError(role, expected, "one that the model uses on the CPU, or not at all", name)
