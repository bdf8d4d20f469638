"""`ModelSource`: a session's path or bytes, kept so that a second session is sure to get the same model."""

from __future__ import annotations

import contextlib
import mmap
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from ortkit.errors import OrtkitError


class ModelSource(NamedTuple):
    model: Any
    """The bytes, or an absolute path."""
    stamp: tuple[int, int] | None = None

    @classmethod
    def of(cls, model: object) -> ModelSource:
        if not isinstance(model, (str, os.PathLike)):
            return cls(model)
        return cls(os.path.abspath(model), _stamp(model))

    def unchanged(self) -> Any:
        if self.stamp is not None and self.stamp != _stamp(self.model):
            raise OrtkitError(f"{self.model} must be read again, but has changed or gone since the session was made")
        return self.model

    @contextlib.contextmanager
    def content(self) -> Iterator[Any]:
        """Yields the model's bytes. A file is mapped, so that only the parts that are looked at are read."""
        if self.stamp is None:
            yield self.model if isinstance(self.model, bytes) else b""
            return
        with open(self.unchanged(), "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content


def _stamp(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns
