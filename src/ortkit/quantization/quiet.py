"""Silences ONNX Runtime's Python tools, whose advice is for those who call them directly."""

from __future__ import annotations

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator

import onnxruntime

_PACKAGE = os.path.dirname(onnxruntime.__file__)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silences ONNX Runtime's Python tools. They log to the root logger, which must not gain a handler by it."""
    loggers = logging.getLogger(), logging.getLogger("onnxruntime.tools.symbolic_shape_infer")

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return not record.pathname.startswith(_PACKAGE)

    with warnings.catch_warnings(), contextlib.ExitStack() as restore:
        warnings.simplefilter("ignore")
        placeholder = logging.NullHandler()
        loggers[0].addHandler(placeholder)
        restore.callback(loggers[0].removeHandler, placeholder)
        for logger in loggers:
            logger.addFilter(is_from_elsewhere)
            restore.callback(logger.removeFilter, is_from_elsewhere)
        yield
