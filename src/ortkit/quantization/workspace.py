"""The memory that some of ONNX Runtime's CPU kernels take while they run, beyond their inputs and outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ortkit.quantization import graphs


def _columns(weights: Sequence[int]) -> float:
    """For each place in the input, a value for each output channel and place in the kernel."""
    return math.prod(weights[1:]) / max(weights[0], 1)


def _gates(weights: Sequence[int]) -> float:
    """Those of every step at once, and the states."""
    return 1.5 * math.prod(weights[:-1]) / max(weights[-1], 1)


_TIMES_THE_INPUT: dict[str, Callable[[Sequence[int]], float]] = {
    "ConvTranspose": _columns,
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _gates),
}
"""From the shape of the node's second input."""


def of(node: Any, activations: Mapping[str, int], weights: Mapping[str, Sequence[int]]) -> int:
    """In bytes. For a node with subgraphs, all that is made in them."""
    if node.op_type in _TIMES_THE_INPUT and (shape := weights.get("".join(node.input[1:2]))):
        return int(activations.get(node.input[0], 0) * _TIMES_THE_INPUT[node.op_type](shape))
    return sum(activations.get(name, 0) for inner in graphs.nested([node]) for name in inner.output)
