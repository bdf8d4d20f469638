"""What `quantize` returns."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class OutputError:
    """How far one output of the quantized model is from the float model's, over all the samples compared."""

    relative: float
    """The norm of the differences, over that of the float output."""
    largest: float
    """The largest absolute difference. Both are infinite if the shapes differ, or only one side is finite."""
    differing: float | None
    """For an output that has no floats, such as a label, the share of its elements that changed."""


@dataclasses.dataclass(frozen=True)
class QuantizationReport:
    files: tuple[str, ...]
    """The quantized model, and then its external data if it has any."""
    size_before: int
    size_after: int
    """Both sizes are in bytes, with external data."""
    method: str
    samples: int
    """How many the ranges come from."""
    device: str | None
    """Where calibration ran. None with saved ranges."""
    passes: int
    """How often calibration ran over the samples."""
    compared: int
    """How many samples `errors` come from."""
    errors: Mapping[str, OutputError]
    """The error of each output, by its name."""
    notes: tuple[str, ...]
    """What was done otherwise than one might expect, such as nodes that stay in float."""

    def as_dict(self) -> dict[str, Any]:
        """Returns what `--json` prints. JSON has no infinity, so that becomes null."""
        errors = {
            output: {name: None if value == math.inf else value for name, value in vars(error).items()}
            for output, error in self.errors.items()
        }
        return {"schema": 1, **vars(self), "files": list(self.files), "errors": errors, "notes": list(self.notes)}
