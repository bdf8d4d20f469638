"""The choices for one run, checked before any work is done."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Union

from ortkit.errors import InputError

Names = Union[str, Iterable[str], None]

METHODS = ("minmax", "entropy", "percentile")
FORMATS = ("qdq", "qoperator")
ACTIVATION_TYPES = ("int8", "uint8", "int16", "uint16")
WEIGHT_TYPES = (*ACTIVATION_TYPES, "int4", "uint4")
PERCENTILE = 99.999
COMPARED_SAMPLES = 8
LEVELS = 128
"""The entropy method compares a histogram with a copy of it that has this many bins."""
_MOST_BINS = 128 * LEVELS


class Method(NamedTuple):
    """How a range is chosen from the values of a tensor."""

    name: str
    percentile: float | None = None
    bins: int | None = None

    @classmethod
    def of(cls, name: object, percentile: object, bins: object) -> Method:
        name = choice("--method", METHODS[0] if name is None else name, METHODS)
        for option, value, owner in (("--percentile", percentile, "percentile"), ("--bins", bins, "entropy")):
            if value is not None and name != owner:
                raise InputError(f"{option} needs --method {owner}")
        if name == "percentile":
            percentile = PERCENTILE if percentile is None else percentile
            if not isinstance(percentile, numbers.Real) or not 50 <= float(percentile) <= 100:
                raise InputError(f"--percentile must be from 50 to 100, such as 99.99, not {percentile!r}")
            return cls(name, percentile=float(percentile))
        if name == "entropy":
            bins = LEVELS if bins is None else bins
            if not isinstance(bins, int) or bins not in range(LEVELS, _MOST_BINS + 1, LEVELS):
                raise InputError(f"--bins must be a multiple of {LEVELS} up to {_MOST_BINS}, not {bins!r}")
            return cls(name, bins=bins)
        return cls(name)

    @property
    def can_clip(self) -> bool:
        """Tells whether the method may narrow a range. With one bin for each level, entropy never does."""
        return self.percentile not in (None, 100) or self.bins not in (None, LEVELS)

    def __str__(self) -> str:
        details = {"percentile": f" {self.percentile}", "entropy": f" with {self.bins} bins"}
        return self.name + details.get(self.name, "")


class Scheme(NamedTuple):
    """How the quantizer writes the model."""

    format: str
    activation_type: str
    weight_type: str
    per_channel: bool
    reduce_range: bool
    symmetric_activations: bool
    symmetric_weights: bool | None

    def checked(self) -> Scheme:
        scheme = self._replace(
            format=choice("--format", self.format, FORMATS),
            activation_type=choice("--activation-type", self.activation_type, ACTIVATION_TYPES),
            weight_type=choice("--weight-type", self.weight_type, WEIGHT_TYPES),
        )
        if (scheme.activation_type, scheme.weight_type) == ("int8", "uint8"):
            raise InputError("ONNX Runtime can't run uint8 weights with int8 activations: add --activation-type uint8")
        if scheme.format != "qdq" and not scheme.has_8_bits:
            raise InputError("types of 4 and 16 bits need --format qdq")
        return scheme

    @property
    def has_8_bits(self) -> bool:
        return self.activation_type.endswith("8") and self.weight_type.endswith("8")


class NodeFilter(NamedTuple):
    """What the user wants quantized. An empty `op_types` or `nodes` rules nothing out."""

    op_types: tuple[str, ...] = ()
    exclude_op_types: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    exclude_nodes: tuple[str, ...] = ()

    @classmethod
    def of(cls, *lists: Names) -> NodeFilter:
        return cls(*((names,) if isinstance(names, str) else tuple(map(str, names or ())) for names in lists))


class QuantizeSettings(NamedTuple):
    method: Method | None
    """The method that was asked for, if any."""
    scheme: Scheme
    node_filter: NodeFilter
    device: str
    max_memory: int | None
    preprocess: bool
    external_data: bool
    compare: int
    progress: bool


def choice(option: str, given: object, allowed: Sequence[str]) -> str:
    """Returns the allowed value that was given. ONNX Runtime's own names, such as `QuantType.QInt8`, count too."""
    text = str(given.name if isinstance(given, enum.Enum) else given).lower()
    for name in allowed:
        if text in (name, f"q{name}"):
            return name
    raise InputError(f"{option} must be one of {', '.join(allowed)}, not {given!r}")
