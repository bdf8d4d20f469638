"""Makes ONNX Runtime run on the GPU, or says exactly why it can't."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ortkit import unsafe
from ortkit.errors import BindingError, DeviceError, InputError, OrtkitError

if TYPE_CHECKING:
    from ortkit.api import diagnose, explain
    from ortkit.quantization.api import quantize
    from ortkit.quantization.report import QuantizationReport
    from ortkit.records.findings import Finding, Report
    from ortkit.runtime.availability import available, preload, require
    from ortkit.runtime.binding.binding import Binding
    from ortkit.runtime.session import Session

__version__ = "0.1.0"
__all__ = [
    "Binding",
    "BindingError",
    "DeviceError",
    "Finding",
    "InputError",
    "OrtkitError",
    "QuantizationReport",
    "Report",
    "Session",
    "available",
    "diagnose",
    "explain",
    "preload",
    "quantize",
    "require",
    "unsafe",
]

# Imported on first use: `import ortkit` must work, and be quick, where ONNX Runtime is broken.
_MODULES = {
    "Binding": "runtime.binding.binding",
    "Finding": "records.findings",
    "QuantizationReport": "quantization.report",
    "Report": "records.findings",
    "Session": "runtime.session",
    "available": "runtime.availability",
    "diagnose": "api",
    "explain": "api",
    "preload": "runtime.availability",
    "quantize": "quantization.api",
    "require": "runtime.availability",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
