"""Makes copies of a model that also output statistics of its inner tensors.

Each new node comes straight after its tensor is made, so no tensor lives longer than it does in the model.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy
import onnx
from onnx.helper import make_node

from ortkit.quantization import graphs


def observing(model: Any, tensors: Sequence[str], operators: Sequence[str]) -> tuple[Any, list[str]]:
    """Returns a copy that also outputs each operator's result for each tensor, and the names of those outputs."""
    spare = graphs.spare_names(model.graph)
    nodes = [make_node(operator, [tensor], [next(spare)]) for tensor in tensors for operator in operators]
    copy, names = _with_nodes(model, nodes), [node.output[0] for node in nodes]
    expose(copy.graph, names)
    return copy, names


def padded(model: Any, tensors: Sequence[str]) -> tuple[Any, list[str]]:
    """Returns a copy that has each tensor once more, flat and with a zero added, and the names of those.

    The zero changes no scale, as each includes it anyway.
    """
    spare, types = graphs.spare_names(model.graph), graphs.float_activations(model.graph)
    flat_shape, zeros = next(spare), {dtype: next(spare) for dtype in sorted({types[name] for name in tensors})}
    constants = {flat_shape: numpy.array([-1], "int64"), **{zeros[dtype]: numpy.zeros(1, dtype) for dtype in zeros}}
    nodes = []
    for tensor in tensors:
        nodes.append(make_node("Reshape", [tensor, flat_shape], [flat := next(spare)]))
        nodes.append(make_node("Concat", [flat, zeros[types[tensor]]], [next(spare)], axis=0))
    copy = _with_nodes(model, nodes)
    copy.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    return copy, [node.output[0] for node in nodes[1::2]]


def expose(graph: Any, tensors: Iterable[str]) -> None:
    outputs = {value.name for value in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors if name not in outputs)


def _with_nodes(model: Any, nodes: Sequence[Any]) -> Any:
    copy = graphs.copy_of(model)
    graphs.set_nodes(copy.graph, [*nodes, *copy.graph.node])
    return copy
