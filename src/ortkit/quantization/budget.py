"""Keeps the process within `--max-memory`, by predicting the peak of each stage before it runs."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx
import onnxruntime

from ortkit.errors import InputError
from ortkit.models import arrays
from ortkit.quantization import graphs, histogram, memory, preparation, sizes, weights
from ortkit.quantization.calibration import observing
from ortkit.quantization.samples import Sample, Samples
from ortkit.quantization.sessions import Sessions, run
from ortkit.target.providers import release_of

_OPSET_THAT_FOLLOWS_RESHAPE = 14
_MEBIBYTE = 2**20
_DRIFT = 4 * _MEBIBYTE
"""How much larger the process may be at the start of another run, for which the amount that we name must do too."""


class _Load(NamedTuple):
    """What the peaks depend on, in bytes unless it is a count."""

    nodes: int
    weights: int
    largest_weight: int
    live: int
    """The most that the activations of one sample take at any one time."""

    # The factors are upper bounds on what ONNX Runtime 1.16 to 1.32 were measured to take.
    @property
    def overhead(self) -> int:
        return 24 * _MEBIBYTE + 40_000 * self.nodes

    @property
    def calibration(self) -> int:
        """A session has each weight as it was read, and packed for its kernel."""
        return self.overhead + 2 * self.weights + 2 * self.live

    @property
    def quantizer(self) -> int:
        """1.16 makes a Python object of each number in a weight."""
        copies = 17 if release_of(onnxruntime) < (1, 17) else 5
        return self.overhead + 2 * self.weights + copies * self.largest_weight

    @property
    def comparison(self) -> int:
        return self.overhead + 2 * self.weights + 2 * self.largest_weight + 3 * self.live


class Budget:
    def __init__(self, limit: int, samples: Samples | None, sessions: Sessions, device: str) -> None:
        self._limit, self._samples, self._sessions, self._device = limit, samples, sessions, device
        memory.give_back()
        self._base = memory.resident()

    def groups(self, model: Any, tensors: Sequence[str], are_fetched: bool) -> list[list[str]]:
        """The tensors in as few groups as fit. Raises `InputError`, with the amount needed, if none do."""
        activations: Counter[str] = Counter()
        for sample in self._samples.largest() if self._samples else ():
            activations |= self._activations(model, sample, tensors if are_fetched else [])
        costs = _costs(tensors, activations) if are_fetched else dict.fromkeys(tensors, 0)
        room = self._room(model, activations, costs, "")
        groups: list[list[str]] = [[]]
        left = room
        for name, cost in costs.items():
            if cost > left:
                groups.append([])
                left = room
            groups[-1].append(name)
            left -= cost
        return groups

    def _room(self, model: Any, activations: Mapping[str, int], costs: Mapping[str, int], hedge: str) -> int:
        """What is left for fetched tensors during calibration."""
        stored = [_stored_bytes(tensor) for tensor in graphs.stored_tensors(model)]
        load = _Load(len(model.graph.node), sum(stored), max(stored, default=0), _live(model.graph, activations))
        peaks = load.calibration + max(costs.values(), default=0), load.quantizer, load.comparison
        if (needed := self._base + max(peaks)) > self._limit:
            parts = (sizes.as_limit(part) for part in (self._base, load.weights, load.live))
            raise InputError(
                f"this needs {hedge}{sizes.as_limit(needed + _DRIFT)} of memory, which is more than --max-memory."
                " The process starts with {}, the weights are {} and a sample's activations {} at a time".format(*parts)
            )
        return self._limit - self._base - load.calibration

    def _activations(self, model: Any, sample: Sample, fetched: Sequence[str]) -> Counter[str]:
        """The bytes of each tensor: inferred where onnx can, and else from a run, if what is known leaves room."""
        known, unknown = Counter[str](), {}
        made = {name for node in model.graph.node for name in node.output}.union(sample.feed)
        for value in (value for value in graphs.values(_shaped(model, sample).graph) if value.name in made):
            tensor = value.type.tensor_type
            if tensor.HasField("shape") and all(dimension.HasField("dim_value") for dimension in tensor.shape.dim):
                known[value.name] = _bytes(tensor.elem_type, [dimension.dim_value for dimension in tensor.shape.dim])
            elif tensor.elem_type:
                unknown[value.name] = tensor.elem_type
        if unknown:
            self._room(model, known, _costs(fetched, known), "at least ")
            observed, outputs = observing(model, list(unknown), ["Shape"])
            shapes = run(self._sessions.open(observed, self._device), outputs, sample)
            known.update({name: _bytes(unknown[name], shape.tolist()) for name, shape in zip(unknown, shapes)})
            memory.give_back()
        return known


def _shaped(model: Any, sample: Sample) -> Any:
    """A copy with the shapes that follow from the sample's."""
    shaped = graphs.copy_of(model)
    if graphs.opset(model) < _OPSET_THAT_FOLLOWS_RESHAPE:
        with contextlib.suppress(InputError):
            shaped = preparation.converted(model, _OPSET_THAT_FOLLOWS_RESHAPE, "shape inference")
    for value in graphs.values(shaped.graph):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
        if value.name in sample.feed:
            dimensions = [{"dim_value": size} for size in sample.feed[value.name].shape]
            value.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=dimensions))
    return preparation.inferred(shaped, data_prop=True)


def _costs(tensors: Sequence[str], activations: Mapping[str, int]) -> dict[str, int]:
    copies = 2 if release_of(onnxruntime) < (1, 20) else 1  # earlier releases copy an output on its way to NumPy
    return {name: copies * activations.get(name, 0) + histogram.BYTES for name in tensors}


def _live(graph: Any, activations: Mapping[str, int]) -> int:
    """A tensor lives from its node to its last reader. Inputs and outputs live throughout."""
    lasting = {value.name for value in (*graph.input, *graph.output)}
    alive = set(lasting)
    peak = total = sum(activations.get(name, 0) for name in lasting)
    for node in reversed(graph.node):
        new = graphs.needs(node).union(node.output) - alive
        alive |= new
        total += sum(activations.get(name, 0) for name in new)
        peak = max(peak, total)
        total -= sum(activations.get(name, 0) for name in node.output if name not in lasting)
    return peak


def _bytes(element: int, shape: Sequence[int]) -> int:
    """The CPU computes float16 as float32, so nothing counts as narrower than that."""
    dtype = arrays.dtype_of(element)
    return math.prod(shape) * max(4, 0 if dtype is None else dtype.itemsize)


def _stored_bytes(tensor: onnx.TensorProto) -> int:
    """Protobuf's copies of the skeleton multiply what is left in it."""
    return _bytes(tensor.data_type, tensor.dims) * (1 if weights.is_external(tensor) else 4)
