"""Runs the samples through the model, and keeps of each tensor only its extremes and perhaps a histogram."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy
import onnx

from ortkit.errors import InputError
from ortkit.quantization import graphs, memory, selection
from ortkit.quantization.histogram import Histogram
from ortkit.quantization.ranges import Range, Ranges
from ortkit.quantization.samples import Sample, Samples
from ortkit.quantization.sessions import Sessions, run
from ortkit.quantization.settings import Method
from ortkit.runtime.session import Session

_KEEP_THE_VALUES = {"Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


class Origin(NamedTuple):
    """The tensor to measure for another, whose values follow from it exactly."""

    tensor: str
    is_rectified: bool = False


def origins(graph: Any, tensors: Iterable[str]) -> dict[str, Origin]:
    found = {name: Origin(name) for name in tensors}
    for node in graph.node:
        is_plain = node.op_type in (*_KEEP_THE_VALUES, "Relu") and node.domain in ("", "ai.onnx")
        if is_plain and node.input[0] in found and node.output[0] in found:
            source = found[node.input[0]]
            found[node.output[0]] = Origin(source.tensor, source.is_rectified or node.op_type == "Relu")
    return found


def calibrate(
    model: Any,
    wanted: Mapping[str, Origin],
    groups: Sequence[Sequence[str]],
    samples: Samples,
    method: Method,
    sessions: Sessions,
    device: str,
) -> Ranges:
    """Takes one pass over the samples for each group of the tensors to measure."""
    extents: dict[str, Range] = {}
    ranges: dict[str, Range] = {}
    for number, group in enumerate(groups, 1):
        meter = _Meter(model, group, method.can_clip, sessions, device)
        for sample in samples.read("Calibrating" + f", pass {number} of {len(groups)}" * (len(groups) > 1)):
            meter.add(sample)
        for name, origin in wanted.items():
            if origin.tensor in meter.histograms:
                extents[name], ranges[name] = meter.result(origin, method)
        del meter
        memory.give_back()
    for node in model.graph.node:
        if node.op_type == "Softmax" and node.output[0] in ranges:  # its rare large values are the ones that matter
            ranges[node.output[0]] = extents[node.output[0]]
    masks = selection.masks(model.graph, extents)
    return Ranges(method, samples.count, {name: None if name in masks else ranges[name] for name in wanted})


def observing(model: Any, tensors: Sequence[str], operators: Sequence[str]) -> tuple[Any, list[str]]:
    """A copy that also outputs each operator's result for each tensor, and the names of those outputs.

    Each new node comes straight after the tensor is made, so no tensor lives longer than it does in the model.
    """
    copy, spare = graphs.copy_of(model), graphs.spare_names(model.graph)
    outputs = [(tensor, operator, next(spare)) for tensor in tensors for operator in operators]
    observers = [onnx.helper.make_node(operator, [tensor], [name], name) for tensor, operator, name in outputs]
    graphs.set_nodes(copy.graph, [*observers, *copy.graph.node])
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for _, _, name in outputs)
    return copy, [name for _, _, name in outputs]


class _Meter:
    """The extremes are found on the device. A tensor itself comes to the host only for its histogram."""

    def __init__(self, model: Any, tensors: Sequence[str], counts: bool, sessions: Sessions, device: str) -> None:
        self._results = [value.name for value in model.graph.output]
        self._places = {name: place for place, name in enumerate(tensors)}
        self._lowest, self._highest = numpy.full(len(tensors), math.inf), numpy.full(len(tensors), -math.inf)
        self._unbounded = 0
        self.histograms = {name: Histogram() if counts else None for name in tensors}
        self._counted = list(tensors) if counts else []
        observed, self._extremes = observing(model, tensors, ("ReduceMin", "ReduceMax"))
        observed.graph.output.extend(onnx.ValueInfoProto(name=n) for n in self._counted if n not in self._results)
        self._session: Session = sessions.open(observed, device)

    def add(self, sample: Sample) -> None:
        results = run(self._session, self._extremes + self._counted, sample)
        extremes, tensors = results[: len(self._extremes)], results[len(self._extremes) :]
        with numpy.errstate(invalid="ignore"):  # a NaN must stick
            self._lowest = numpy.minimum(self._lowest, [r.item() if r.size else math.inf for r in extremes[::2]])
            self._highest = numpy.maximum(self._highest, [r.item() if r.size else -math.inf for r in extremes[1::2]])
            unbounded = ~((self._lowest > -math.inf) & (self._highest < math.inf))
        for histogram, tensor in zip(self.histograms.values(), tensors):
            assert histogram
            histogram.add(tensor)
        del results, tensors
        if unbounded.sum() > self._unbounded:
            self._unbounded = unbounded.sum()
            self._insist_on_an_answer(sample)

    def result(self, origin: Origin, method: Method) -> tuple[Range, Range]:
        """The extent of the values, and the range that the method makes of it."""
        place, histogram = self._places[origin.tensor], self.histograms[origin.tensor]
        extent = float(self._lowest[place]), float(self._highest[place])
        if extent[0] > extent[1]:  # the tensor was always empty
            extent = 0.0, 0.0
        if origin.is_rectified:
            extent, histogram = (max(extent[0], 0.0), max(extent[1], 0.0)), histogram and histogram.rectified()
        return extent, histogram.clip(extent, method) if histogram and all(map(math.isfinite, extent)) else extent

    def _insist_on_an_answer(self, sample: Sample) -> None:
        """An infinity inside the model may be its design. One that ends as NaN is the sample's fault."""
        for name, result in zip(self._results, run(self._session, self._results, sample)):
            if isinstance(result, numpy.ndarray) and result.dtype.kind == "f" and numpy.isnan(result).any():
                raise InputError(f"for {sample.label}, the float model's output {name!r} has NaN")
