"""Outputs that become the next call's inputs.

At first ONNX Runtime allocates each state. Once a cache grows steadily, two buffers hold its states in turn.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from typing import NamedTuple

from ortkit.errors import BindingError
from ortkit.runtime.binding import memory
from ortkit.runtime.binding.arguments import Arguments
from ortkit.runtime.binding.engine import Engine, Views
from ortkit.runtime.binding.views import Shape, View

_HEADROOM = 1.5
_GRANULE = 256  # elements; WebGPU reads and writes whole vectors


class _Growth(NamedTuple):
    rank: int
    axis: int
    step: int

    @classmethod
    def between(cls, before: Shape, after: Shape) -> _Growth | None:
        """Returns the growth, or None unless the shape stays as it is or gets longer along one axis."""
        changes = [(axis, new - old) for axis, (old, new) in enumerate(zip(before, after)) if new != old] or [(0, 0)]
        is_regular = len(before) == len(after) and len(changes) == 1 and changes[0][1] >= 0
        return cls(len(after), *changes[0]) if is_regular else None


class _Buffer(NamedTuple):
    address: int = 0
    capacity: int = 0
    """In elements."""
    view: View | None = None


class _Cache:
    def __init__(self, engine: Engine, output: str, input: str) -> None:
        source, target = engine.signature.output(output), engine.signature.input(input)
        fixed = (pair for pair in zip(source.dims, target.dims) if type(pair[0]) is type(pair[1]) is int)
        ranks = {len(source.dims), len(target.dims)} - {0}
        if source.element is not target.element or len(ranks) > 1 or any(one != other for one, other in fixed):
            raise source.error(f"{target}, to be fed back as {input!r}", str(source))
        self.output, self.input, self.element = output, input, source.element
        self.device = engine.output_devices.get(output, engine.device)
        self._allocate = engine.memory(self.device).allocate
        self.front = self.back = _Buffer()
        self.shape: Shape = ()
        self.is_steady = False
        """Whether the last two validated calls made it grow alike."""
        self.growth = _Growth(rank=-1, axis=0, step=0)
        """What it was when last steady."""
        self._last_growth: _Growth | None = None

    @property
    def state(self) -> View | None:
        view = self.front.view
        return view if view is None or view.shape == self.shape else view._replace(shape=self.shape, value=None)

    def keep(self, state: View | None, is_start: bool) -> None:
        """Stores the new state. `is_start` says that the caller gave the one before, which tells nothing of growth."""
        growth = None if is_start or state is None else _Growth.between(self.shape, state.shape)
        self.is_steady, self._last_growth = growth is not None and growth == self._last_growth, growth
        if growth and self.is_steady:
            self.growth = growth
        if self.front.capacity > self.back.capacity:
            self.back = self.front
        self.front = _Buffer(state.address, math.prod(state.shape), state) if state else _Buffer()
        self.shape = state.shape if state else ()

    def reserve(self, needed: int) -> None:
        if needed > self.back.capacity:
            self.back = _Buffer()  # first, so that the old and the new never exist at once
            capacity = math.ceil(needed * _HEADROOM / _GRANULE) * _GRANULE if self.growth.step else needed
            view = self._allocate((capacity,), self.element)
            self.back = _Buffer(view.address, capacity, view)


class _OutputBuffers(NamedTuple):
    capacity: int
    """The number of elements that every output can take."""
    targets: list[tuple[str, int]]
    """The name and the address of each output."""


def _back_and_front(caches: list[_Cache]) -> tuple[_OutputBuffers, _OutputBuffers]:
    def into(buffers: list[_Buffer]) -> _OutputBuffers:
        targets = [(cache.output, buffer.address) for cache, buffer in zip(caches, buffers)]
        return _OutputBuffers(min(buffer.capacity for buffer in buffers), targets)

    return into([cache.back for cache in caches]), into([cache.front for cache in caches])


class _CacheGroup:
    """Caches that are alike, as a decoder's are, and so share each step's arithmetic. They lag until `write_back`."""

    def __init__(self, caches: list[_Cache], arguments: Arguments) -> None:
        first = caches[0]
        self._caches, self._arguments, self._growth, self._is_swapped = caches, arguments, first.growth, False
        self._ort_device, self._type = memory.native_device(first.device), memory.native_type(first.element)
        self._shape = self._next_shape = list(first.shape)
        self._buffers, self._next_buffers = _back_and_front(caches)
        self._sources = [(cache.input, arguments.output_names.index(cache.output)) for cache in caches]
        for cache in caches:
            state = arguments.value_at(self._ort_device, self._type, self._shape, cache.front.address)
            arguments.set_input(cache.input, state)

    def bind(self) -> None:
        _, axis, step = self._growth
        grown = self._next_shape = self._shape.copy()
        if step:
            grown[axis] += step
        if math.prod(grown) > self._buffers.capacity:
            self.write_back()
            for cache in self._caches:
                cache.reserve(math.prod(grown))
            self._buffers, self._next_buffers = _back_and_front(self._caches)
        ort_device, kind, set_output = self._ort_device, self._type, self._arguments.set_output
        for output, target in self._buffers.targets:
            set_output(output, ort_device, kind, grown, target)

    def advance(self) -> None:
        set_input, outputs = self._arguments.set_input, self._arguments.outputs
        for input, index in self._sources:
            set_input(input, outputs[index])
        self._buffers, self._next_buffers = self._next_buffers, self._buffers
        self._shape, self._is_swapped = self._next_shape, not self._is_swapped

    def write_back(self) -> None:
        for cache in self._caches:
            cache.shape = tuple(self._shape)
            if self._is_swapped:
                cache.front, cache.back = cache.back, cache.front
        self._is_swapped = False


class Feedback:
    def __init__(self, engine: Engine, pairs: Mapping[str, str]) -> None:
        self._engine = engine
        self._caches: dict[str, _Cache] = {}
        for cache in (_Cache(engine, *pair) for pair in pairs.items()):
            rival = self._caches.setdefault(cache.input, cache)
            if rival is not cache:
                rivals = f"{rival.output!r} and {cache.output!r}"
                raise BindingError("input", "feedback from one output", rivals, cache.input)
        self.devices = {cache.output: cache.device for cache in self._caches.values()}
        """Where each fed-back output is to be made."""
        self._groups: list[_CacheGroup] = []

    @property
    def is_steady(self) -> bool:
        return all(cache.is_steady for cache in self._caches.values())

    def states(self) -> dict[str, View | None]:
        self._dissolve_groups()
        return {name: cache.state for name, cache in self._caches.items()}

    def keep(self, made: Views, given: Container[str]) -> None:
        """Takes a validated call's outputs. `given` has the inputs that the caller supplied."""
        self._dissolve_groups()
        for name, cache in self._caches.items():
            cache.keep(made.get(cache.output), is_start=name in given)

    def can_bind(self, inputs: Views) -> bool:
        engine = self._engine
        for cache in self._caches.values():
            state = cache.state
            if state is None or len(state.shape) != cache.growth.rank or state.element.bits < 8:
                return False
            if not (state.size and engine.can_point_at(state) and engine.checks_shape(cache.output, state, inputs)):
                return False
        return True

    def bind(self, arguments: Arguments) -> None:
        """Binds the states, and room for ones that have grown steadily. No state changes until `advance`."""
        if not self._groups:
            alike: dict[object, list[_Cache]] = {}
            for cache in self._caches.values():
                alike.setdefault((cache.shape, cache.growth, cache.element.name, cache.device), []).append(cache)
            self._groups = [_CacheGroup(caches, arguments) for caches in alike.values()]
        for group in self._groups:
            group.bind()

    def advance(self) -> None:
        for group in self._groups:
            group.advance()

    def _dissolve_groups(self) -> None:
        while self._groups:
            self._groups.pop().write_back()
