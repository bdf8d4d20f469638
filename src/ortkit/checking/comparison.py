"""Judges each output against the CPU's, with a tolerance that suits the arithmetic on the way to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy

from ortkit.checking.flow import FLOATS, RANDOM, Flow, Value
from ortkit.checking.report import Agreement
from ortkit.models import agreement
from ortkit.models.arrays import shape_text


class Precision(NamedTuple):
    tolerance: float
    name: str


EXACT, FLOAT32, TF32 = Precision(0, "exact"), Precision(1e-3, "float32"), Precision(2e-2, "TF32")
FLOAT16, BFLOAT16, QUANTIZED = Precision(0.1, "float16"), Precision(0.25, "bfloat16"), Precision(0.3, "quantized")

_OF_A_DEVICE = {
    **dict.fromkeys(("cuda", "tensorrt", "nvtensorrtrtx"), TF32),
    **dict.fromkeys(("cann", "coreml", "openvino", "qnn"), FLOAT16),
}
"""What these providers may compute float32 in, unasked."""
_OF_AN_ELEMENT = {10: FLOAT16, 16: BFLOAT16}
_QUANTIZING = ("QLinear", "Quantize", "Dequantize", "DynamicQuantize", "MatMulInteger", "MatMulNBits", "QAttention")
_DECIDING = frozenset(
    {"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "NonZero", "TopK", "Unique"}
    | {"Ceil", "Floor", "Mod", "Round", "Sign"}
    | {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
)
"""Operators whose result jumps when a float moves by its last bit."""
_SHARE_OF_NEAR_TIES, _SHARE_OF_OUTLIERS = 0.05, 0.01


class Comparison:
    def __init__(self, flow: Flow, device: str) -> None:
        def outputs_after(sources: set[Value]) -> set[str]:
            reached = flow.downstream(sources)
            return {name for name in flow.graph.outputs if flow.values.get(name) in reached}

        quantizing = {step.node.operator for step in flow.steps if step.node.operator.startswith(_QUANTIZING)}
        self._least = _OF_A_DEVICE.get(device.partition(":")[0], FLOAT32)
        self._coarser = {precision: outputs_after(flow.of_type([code])) for code, precision in _OF_AN_ELEMENT.items()}
        self._coarser[QUANTIZED] = outputs_after(flow.made_by(quantizing))
        self._decided = outputs_after(_decisions(flow)) | self._coarser[QUANTIZED]
        self._random = outputs_after(flow.made_by(RANDOM))

    def learn_what_varies(self, first: Mapping[str, Any], second: Mapping[str, Any]) -> None:
        """From two runs on the CPU. They show chance that no operator's name does, as in a `Dropout` that trains."""
        self._random |= {output.name for output in self.judge(second, first) if output.verdict != "agrees"}

    def judge(self, results: Mapping[str, Any], expected: Mapping[str, Any]) -> tuple[Agreement, ...]:
        return tuple(self._judge(name, results[name], reference) for name, reference in expected.items())

    def _judge(self, name: str, result: Any, reference: Any) -> Agreement:
        is_decided = name in self._decided
        ours, theirs = (list(arrays_in(output, as_levels=is_decided)) for output in (result, reference))
        precision = max([self._least, *(precision for precision, names in self._coarser.items() if name in names)])
        precision = precision if any(array.dtype.kind == "f" for array in theirs) else EXACT
        errors = [agreement.measure(*pair, precision.tolerance) for pair in zip(ours, theirs)]
        if len(ours) != len(theirs):
            errors = [agreement.TOTAL]
        worst = agreement.Error(*map(max, zip(agreement.NONE, *errors))) if errors else agreement.NONE
        spoiled = _has_invalid(ours) and not _has_invalid(theirs)
        judged = Agreement(name, "agrees", *worst, *precision)
        if not spoiled and worst.differing <= _excusable_share(worst, precision, is_decided):
            return judged._replace(note="rounding explains that" if worst.differing else "")
        if not spoiled and name in self._random:
            return judged._replace(verdict="random")
        note = "NaN or infinity where the CPU has none" if spoiled else _misfit(ours, theirs)
        return judged._replace(verdict="differs", note=note or "it follows a rounding or a choice" * is_decided)


def arrays_in(output: Any, as_levels: bool = False) -> Iterator[Any]:
    """A tensor, or the tensors of a sequence, a map or an optional. With `as_levels`, bytes are rounded floats."""
    if isinstance(output, dict):
        keys = sorted(output)
        yield from (numpy.array(keys), numpy.array([output[key] for key in keys]))
    elif isinstance(output, list):
        yield from (array for item in output for array in arrays_in(item, as_levels))
    elif output is not None:
        array = numpy.asarray(output)
        yield array.astype("float32") if as_levels and array.dtype.name in ("int8", "uint8") else array


def _excusable_share(error: agreement.Error, precision: Precision, is_decided: bool) -> float:
    """Of the values that are beyond the tolerance. Coarse arithmetic leaves a few, but the whole stays within it."""
    if is_decided:
        return _SHARE_OF_NEAR_TIES
    return _SHARE_OF_OUTLIERS if precision > FLOAT32 and error.relative <= precision.tolerance / 2 else 0


def _decisions(flow: Flow) -> set[Value]:
    floats = flow.downstream(flow.of_type(FLOATS))
    return {
        value
        for step in flow.steps
        if step.node.operator in _DECIDING
        or (step.node.operator == "Cast" and step.node.integers.get("to") not in FLOATS)
        if not floats.isdisjoint(step.inputs)
        for value in step.outputs
    }


def _has_invalid(arrays: list[Any]) -> bool:
    return any(array.dtype.kind == "f" and not numpy.isfinite(array).all() for array in arrays)


def _misfit(ours: list[Any], theirs: list[Any]) -> str:
    if len(ours) != len(theirs):
        return f"{len(ours)} tensors where the CPU has {len(theirs)}"
    pairs = ((one.shape, other.shape) for one, other in zip(ours, theirs) if one.shape != other.shape)
    return next((f"shape {shape_text(one)} where the CPU has {shape_text(other)}" for one, other in pairs), "")
