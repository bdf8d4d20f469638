"""What a pickled `Session` holds: all that it takes to make it again in another process, or on another machine."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any, NamedTuple

from ortkit.errors import OrtkitError
from ortkit.runtime import weights
from ortkit.runtime.provider_args import Provider
from ortkit.runtime.settings import Settings
from ortkit.runtime.source import ModelSource

_ADDRESS = re.compile(r"user_compute_stream|gpu_external_|webgpuInstance|webgpuDevice|dawnProcTable")
_FOLDER_OF_WEIGHTS = "session.model_external_initializers_file_folder_path"


class Parcel(NamedTuple):
    content: bytes
    path: str | None
    external_data: dict[str, str | None]
    """The digest of each file."""
    providers: list[Provider]
    """Empty for `auto`, which then chooses again."""
    settings: Settings
    keywords: dict[str, Any]
    shapes: dict[str, list[Any]]
    """Those of the inputs. They show which dimensions were overridden, which the options do not."""
    sync: str = "device"

    @classmethod
    def of(
        cls, ort: Any, session: Any, source: ModelSource, providers: list[Provider], keywords: dict[str, Any]
    ) -> Parcel:
        """Raises `OrtkitError` for a session that would not be the same when made again."""
        given, settings = source.unchanged(), Settings.of(ort, session.get_session_options())
        content, path = (_read(given), given) if isinstance(given, str) else (given, None)
        for name, value in (
            pair for options in (settings.entries, *dict(providers).values()) for pair in options.items()
        ):
            if _ADDRESS.search(name) and str(value) != "0":
                raise _unpicklable(f"its option {name} is an address in this process")
        model = weights.structure_of(content)
        for name in weights.replaced_by_options(ort, session, model) if model else ():
            raise _unpicklable(f"its options hold the initializer {name!r}, which ONNX Runtime does not give back")
        folder = _folder_of_weights(path, settings)
        digests = {name: weights.digest_of(folder, name) for name in (model.external_files() if model else ())}
        shapes = {tensor.name: tensor.shape for tensor in session.get_inputs()}
        return cls(content, path, digests, providers, settings, keywords, shapes, session.sync)

    def model_and_settings(self) -> tuple[str | bytes, Settings]:
        """The file if it is here too, and the same. External data is sought beside it either way."""
        folder = _folder_of_weights(self.path, self.settings)
        for name, digest in self.external_data.items():
            if digest is None or weights.digest_of(folder, name) != digest:
                file = os.path.join(folder, name)
                raise OrtkitError(f"the pickled session's external data, {file!r}, is missing here or is another file")
        with contextlib.suppress(OSError):
            if self.path and os.path.getsize(self.path) == len(self.content) and _read(self.path) == self.content:
                return self.path, self.settings
        entries = {_FOLDER_OF_WEIGHTS: folder} if self.external_data and folder else {}
        return self.content, self.settings._replace(entries={**self.settings.entries, **entries})

    def overridden_dimensions(self, session: Any) -> dict[str, int]:
        """Those that have a name in `session`, and had a size in the original."""
        shapes = ((tensor.shape, self.shapes.get(tensor.name, ())) for tensor in session.get_inputs())
        pairs = (pair for now, before in shapes for pair in zip(now, before))
        return {now: before for now, before in pairs if isinstance(now, str) and isinstance(before, int)}


def _folder_of_weights(path: str | None, settings: Settings) -> str:
    return os.path.dirname(path) if path else settings.entries.get(_FOLDER_OF_WEIGHTS, "")


def _unpicklable(reason: str) -> OrtkitError:
    return OrtkitError(f"this session can't be pickled, as {reason}: make it where it is used")


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
