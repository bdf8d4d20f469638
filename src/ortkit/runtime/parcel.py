"""What a pickled `Session` holds: all that it takes to make it again in another process, or on another machine."""

from __future__ import annotations

import contextlib
import os
from typing import Any, NamedTuple

from ortkit.errors import OrtkitError
from ortkit.runtime.request import Provider
from ortkit.runtime.settings import Settings
from ortkit.runtime.source import Source

_ADDRESSES = ("user_compute_stream", "gpu_external_alloc", "gpu_external_free", "gpu_external_empty_cache")
_FOLDER_OF_WEIGHTS = "session.model_external_initializers_file_folder_path"


class Parcel(NamedTuple):
    content: bytes
    path: str | None
    providers: list[Provider]
    """Empty for `auto`, which then chooses again."""
    settings: Settings
    keywords: dict[str, Any]
    shapes: dict[str, list[Any]]
    """Those of the inputs. They show which dimensions were overridden, which the options do not."""

    @classmethod
    def of(cls, ort: Any, session: Any, source: Source, providers: list[Provider], keywords: dict[str, Any]) -> Parcel:
        for name, options in providers:
            for option in _ADDRESSES:
                if str(options.get(option, 0)) != "0":
                    raise OrtkitError(f"this session can't be pickled: {name}'s {option} is an address in this process")
        model = source.unchanged()
        content, path = (_read(model), model) if isinstance(model, str) else (model, None)
        shapes = {tensor.name: tensor.shape for tensor in session.get_inputs()}
        return cls(content, path, providers, Settings.of(ort, session.get_session_options()), keywords, shapes)

    def model_and_options(self, ort: Any) -> tuple[str | bytes, Any]:
        """The file if it is here too, and the same. External data is sought beside it either way."""
        if self.path is None:
            return self.content, self.settings.as_options(ort)
        with contextlib.suppress(OSError):
            if os.path.getsize(self.path) == len(self.content) and _read(self.path) == self.content:
                return self.path, self.settings.as_options(ort)
        entries = {_FOLDER_OF_WEIGHTS: os.path.dirname(self.path), **self.settings.entries}
        return self.content, self.settings._replace(entries=entries).as_options(ort)

    def overridden_dimensions(self, session: Any) -> dict[str, int]:
        """Those that are free in `session`, and were not in the original."""
        pairs = (
            pair for tensor in session.get_inputs() for pair in zip(tensor.shape, self.shapes.get(tensor.name, ()))
        )
        return {now: before for now, before in pairs if isinstance(now, str) and isinstance(before, int)}


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
