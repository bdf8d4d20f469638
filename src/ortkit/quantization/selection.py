"""Chooses the nodes to quantize, and the tensors that need ranges for it."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry

from ortkit.errors import InputError
from ortkit.models.arrays import quoted
from ortkit.quantization import graphs
from ortkit.quantization.ranges import Range
from ortkit.quantization.settings import NodeFilter

USUAL_OPERATORS = frozenset({*QLinearOpsRegistry, *QDQRegistry})

_NO_OPERATOR = "there is no operator"
_NO_NODE = "the model's main graph, after any pre-processing, has no node"
_NO_MEASUREMENT = 1e30
_MASKS_A_SOFTMAX = -5000
"""Below this, a softmax's input is taken for masked. The mildest masks in use are -10,000."""


def chosen_nodes(graph: Any, node_filter: NodeFilter, notes: list[str]) -> list[Any]:
    """Returns the nodes to quantize. Raises `InputError` for a name that the model lacks, or if none is left."""
    present = {node.op_type for node in graph.node}
    real = present | USUAL_OPERATORS  # one list of operators may serve for several models
    if node_filter.op_types or node_filter.exclude_op_types:
        real |= {schema.name for schema in onnx.defs.get_all_schemas()}
    wanted = _known(node_filter.op_types, real, _NO_OPERATOR) or USUAL_OPERATORS
    operators = wanted - _known(node_filter.exclude_op_types, real, _NO_OPERATOR)
    names = {node.name for node in graph.node}
    included, excluded = (_known(given, names, _NO_NODE) for given in (node_filter.nodes, node_filter.exclude_nodes))
    for node in graph.node:
        if node.name in included and node.op_type not in wanted:
            raise InputError(f"{node.name!r} is a {node.op_type}, which is quantized only if --op-types names it")
    allowed = (included or names) - excluded
    nodes = [node for node in graph.node if node.op_type in operators and node.name in allowed]

    typed = {value.name for value in graphs.values(graph) if graphs.has_type(value)}
    typed.update(tensor.name for tensor in graph.initializer)
    remarks = []
    if untyped := [node.name for node in nodes if not typed.issuperset(graphs.tensors_at(node))]:
        remarks.append(f"{_staying(untyped)}: the types there are unknown.")
    if inner := [node.name or node.op_type for node in graphs.nested(graph.node) if node.op_type in operators]:
        remarks.append(f"{_staying(inner)}: the quantizer does not enter If, Loop or Scan.")
    floats = graphs.float_activations(graph)
    if halves := [node.name for node in nodes if node.op_type == "Softmax" and floats.get(node.output[0]) == "float16"]:
        remarks.append(f"{_staying(halves)}: the quantizer gives a Softmax of float16 a scale of the wrong type.")
    nodes = [node for node in nodes if node.name not in {*untyped, *halves}]
    if not tensors_of(graph, nodes):
        reason = " ".join(remarks) or f"Its operators are {quoted(sorted(present))}."
        raise InputError(f"the model has no node to quantize with these options. {reason}")
    notes += remarks
    return nodes


def tensors_of(graph: Any, nodes: Iterable[Any]) -> list[str]:
    floats = graphs.float_activations(graph)
    return list(dict.fromkeys(name for node in nodes for name in graphs.tensors_at(node) if name in floats))


def masks(graph: Any, extents: Mapping[str, Range]) -> set[str]:
    """Returns the tensors that hold mask values. A scale that reaches those would round all others to zero."""
    found = {name for name, (low, high) in extents.items() if not -_NO_MEASUREMENT < low <= high < _NO_MEASUREMENT}
    makers = {name: node for node in graph.node for name in node.output}
    pending = [name for node in graph.node if node.op_type in ("Softmax", "LogSoftmax") for name in node.input]
    while pending:
        name = pending.pop()
        if name in extents and extents[name][0] > _MASKS_A_SOFTMAX:
            continue
        found.add(name)
        if name in makers:
            pending += makers.pop(name).input
    return found.intersection(extents)


def with_ranges(graph: Any, nodes: Sequence[Any], ranges: Mapping[str, Range | None], notes: list[str]) -> list[Any]:
    """Returns the nodes whose tensors can all be given a scale."""
    needed = tensors_of(graph, nodes)
    if missing := [name for name in needed if name not in ranges]:
        raise InputError(f"the saved ranges lack {quoted(missing, 3)}: calibrate again with these options")
    masked = dict.fromkeys(name for name in needed if ranges[name] is None)
    kept = [node for node in nodes if masked.keys().isdisjoint(graphs.tensors_at(node))]
    reason = f"no scale fits the masks or infinities in {quoted(masked, 1)}"
    if not tensors_of(graph, kept):
        raise InputError(f"no node can be quantized: {reason}")
    if left := [node.name for node in nodes if not masked.keys().isdisjoint(graphs.tensors_at(node))]:
        notes.append(f"{_staying(left)}: {reason}.")
    return kept


def _known(given: Sequence[str], known: Collection[str], lacking: str) -> frozenset[str]:
    """Returns the names, or raises `InputError` for an unknown one. A text may hold several, with commas between."""
    names = [name for text in given for name in ([text] if text in known else map(str.strip, text.split(",")))]
    for name in names:
        if name not in known:
            spellings = {other.lower(): other for other in sorted(known)}
            close = [spellings[found] for found in difflib.get_close_matches(name.lower(), spellings, 1)]
            raise InputError(f"{lacking} {name!r}" + (f": did you mean {close[0]!r}?" if close else ""))
    return frozenset(names)


def _staying(names: Sequence[str]) -> str:
    count = "1 node stays" if len(names) == 1 else f"{len(names)} nodes stay"
    return f"{count} in float ({quoted(names, 1)})"
