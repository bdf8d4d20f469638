"""Makes up the content of an input, from its type, its name and what the model does with it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy

from ortkit.checking.flow import KEEPS_THE_NUMBERS, Flow
from ortkit.checking.report import Shape
from ortkit.models.arrays import STRING, dtype_of
from ortkit.models.graph import Type

Style = Literal["signed", "positive", "zero"]
"""From what exercises a model most to what the most models accept. `zero` is for integers only."""

_WORDS = ("the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog")
_MOST_SETTINGS = 4
_SAMPLE_RATE = 16_000


class Values:
    """The same ones each time."""

    def __init__(self, flow: Flow, shapes: Mapping[str, Shape], style: Style) -> None:
        self._flow, self._shapes, self._style = flow, shapes, style
        self._random = numpy.random.default_rng(0)

    def make(self, name: str, type: Type) -> Any:
        if type.kind == "sequence" and type.inner:
            return [self.make(name, type.inner) for _ in range(2)]
        if type.kind == "map" and type.inner:
            keys = _WORDS if type.element == STRING else range(len(_WORDS))
            return dict(zip(keys, self._tensor(name, type.inner.element, (len(keys),)).tolist()))
        return self._tensor(name, type.element, self._shapes[name])

    def _tensor(self, name: str, element: int, shape: Shape) -> Any:
        if element == STRING:
            return numpy.array(self._random.choice(_WORDS, shape), object)
        dtype = dtype_of(element)
        if "mask" in name.lower() or (dtype.kind == "b" and numpy.prod(shape) == 1):
            content = self._style != "zero" or "mask" in name.lower()
        elif dtype.kind == "b":
            content = self._random.random(shape) < 0.5
        else:
            content = self._floats(shape) if dtype.kind == "f" else self._integers(name, dtype, shape)
        return numpy.array(numpy.broadcast_to(content, shape), dtype, order="C")

    def _floats(self, shape: Shape) -> Any:
        are_settings = len(shape) <= 1 and numpy.prod(shape) <= _MOST_SETTINGS  # such as a speed or a temperature
        if are_settings or self._style != "signed":
            return 0.5 + self._random.random(shape, "float32") / 2
        return self._random.standard_normal(shape, "float32")

    def _integers(self, name: str, dtype: Any, shape: Shape) -> Any:
        limits, lowered = numpy.iinfo(dtype), name.lower()
        if self._style == "zero" or re.search("token_type|segment", lowered):
            return 0
        if "position" in lowered and shape:
            return numpy.arange(shape[-1])
        if re.search(r"len(gth)?s?\b", lowered) and len(shape) <= 1:
            return min((other[1] for other in self._shapes.values() if len(other) > 1), default=1)
        if re.fullmatch(r"sr|sampl\w+rate", lowered):
            return _SAMPLE_RATE
        if rows := self._rows_indexed_by(name):
            return self._random.integers(0, min(rows, limits.max), shape)
        if dtype.itemsize == 1:  # pixels, or quantized numbers
            return self._random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return self._random.integers(1, 10, shape) if self._style == "signed" and numpy.prod(shape) > 1 else 1

    def _rows_indexed_by(self, name: str) -> int:
        """Of the smallest table in which the model looks this input up, or 0."""
        flow = self._flow
        indices = flow.copies_of([flow.values[name]], KEEPS_THE_NUMBERS | {"Expand", "Slice"})
        rows = []
        for step in (step for value in indices for step in flow.readers.get(value, ())):
            if step.node.operator == "Gather" and (table := flow.constants.get(step.inputs[0])):
                rows.append(table.dims[step.node.integers.get("axis", 0)])
        return min(rows, default=0)
