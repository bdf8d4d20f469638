"""Tells an output that does not fit its buffer from a failure of the model."""

from __future__ import annotations

import functools
import logging
import re
from typing import Any

from ortkit.runtime import ort_compat

logger = logging.getLogger(__name__)

_KNOWN_MESSAGES = (
    r"OrtValue shape verification failed|pre-allocated output|Tensor size mismatch"
    r"|(Invalid rank|invalid dimensions) for output"
)
# A later release may have other words, and a needless second run is better than a false error.
_SHAPE_MISMATCH = re.compile("(?i)shape|size|rank|dimension" if ort_compat.IS_NEWER_THAN_TESTED else _KNOWN_MESSAGES)


def is_output_shape_mismatch(error: Exception) -> bool:
    return _SHAPE_MISMATCH.search(str(error)) is not None


def log_retry(error: Exception) -> None:
    logger.debug("running the model again, as an output does not fit the buffer that was meant for it: %s", error)


def is_from_onnxruntime(error: Exception) -> bool:
    return type(error).__module__.startswith("onnxruntime")


def as_runtime_error(error: Exception) -> Exception:
    """Returns ONNX Runtime's error as one that is also a `RuntimeError`, which is what `IOBinding`'s users catch."""
    if isinstance(error, RuntimeError) or not is_from_onnxruntime(error):
        return error
    return _rebuilt(type(error), error.args)


def _rebuilt(kind: type, arguments: tuple[Any, ...]) -> Exception:
    error = _with_runtime_error(kind)(*arguments)
    error.__suppress_context__ = True  # which is the same error, of its narrower class
    return error


@functools.cache
def _with_runtime_error(kind: type) -> type[Exception]:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return _rebuilt, (kind, error.args), vars(error)

    return type(kind.__name__, (kind, RuntimeError), {"__module__": kind.__module__, "__reduce__": reduce})
