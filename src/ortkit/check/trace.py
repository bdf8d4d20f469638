"""Reads the kernels of a run from the trace of ONNX Runtime's profiler."""

from __future__ import annotations

import contextlib
import json
import math
import re
from typing import NamedTuple

# Older releases don't escape a node's name, so the file as a whole need not be JSON. The arguments always are.
_EVENT = re.compile(r'(?:.*?"name" ?: ?")?(?P<name>.*)_kernel_time", ?"args" ?: ?(?P<arguments>\{.*\})\},?\s*')


class Kernel(NamedTuple):
    name: str
    """The name of its node, or empty."""
    operator: str
    provider: str
    position: int | None = None
    calls: int = 0
    bytes: int = 0
    """The size of its outputs, over all calls."""
    largest: int = 0
    """The number of elements in the largest tensor that it read or wrote."""
    has_floats: bool = False


def read(path: str) -> list[Kernel]:
    """Returns one kernel for each node that ran, however often it did."""
    kernels: dict[tuple[object, ...], Kernel] = {}
    with open(path, encoding="utf-8", errors="replace") as file:
        for event in filter(None, (_EVENT.fullmatch(line) for line in file if "_kernel_time" in line)):
            call = _call(event["name"], event["arguments"])
            before = kernels.get(call[:4], Kernel("", "", ""))
            kernels[call[:4]] = call._replace(
                calls=before.calls + 1, bytes=before.bytes + call.bytes, largest=max(before.largest, call.largest)
            )
    return list(kernels.values())


def _call(name: str, arguments: str) -> Kernel:
    with contextlib.suppress(ValueError):
        name = json.loads(f'"{name}"')
    details = json.loads(arguments)
    operator, position = details["op_name"], int(details["node_index"])
    listed = (*details.get("input_type_shape", ()), *details.get("output_type_shape", ()))
    tensors = [pair for tensor in listed for pair in tensor.items()]
    return Kernel(
        name="" if name == f"{operator}_{position}" else name,
        operator=operator,
        provider=details["provider"],
        position=position,
        bytes=int(details.get("output_size", 0)),
        largest=max((math.prod(shape) for _, shape in tensors), default=0),
        has_floats=any("int" not in element.lower() and element != "bool" for element, _ in tensors),
    )
