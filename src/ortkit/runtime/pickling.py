"""What a pickled `Session` holds: all that it takes to make it again in another process, or on another machine.

The records are pickled as tuples, so a new field goes last and has a default. They are unpickled before anything has
checked the environment, so this module imports neither ONNX Runtime nor NumPy until a session is saved.
"""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import re
from typing import Any, NamedTuple

from ortkit.errors import OrtkitError
from ortkit.onnx_file.graph import Model
from ortkit.onnx_file.protobuf import Malformed, Message
from ortkit.runtime.source import ModelSource
from ortkit.standalone.providers import Provider, plugin_devices
from ortkit.util.digests import sha256_of

_ADDRESS_OPTION = re.compile(r"user_compute_stream|gpu_external_|webgpuInstance|webgpuDevice|dawnProcTable")
_EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_CONFIG_KEY = re.compile(rb"\0((?:session|optimization|ep|mlas)\.[\w.]+)(?=\0)")
# In some builds these stand only in a provider's library, or are folded into instructions.
_HIDDEN_CONFIG_KEYS = (
    "session.load_model_format",
    "session.use_ort_model_bytes_directly",
    "ep.context_node_name_prefix",
    "ep.share_ep_contexts",
    "ep.stop_share_ep_contexts",
)


class SavedOptions(NamedTuple):
    """`SessionOptions` as plain data."""

    values: dict[str, Any]
    """The attributes that differ from their defaults, so that another release need not know the rest."""
    entries: dict[str, str]

    @classmethod
    def of(cls, ort: Any, options: Any) -> SavedOptions:
        from ortkit.runtime.ort_compat import NATIVE_FILE

        defaults, entries = ort.SessionOptions(), {}
        names = [name for name, member in vars(ort.SessionOptions).items() if isinstance(member, property)]
        changed = {name: getattr(options, name) for name in names if getattr(options, name) != getattr(defaults, name)}
        binaries = {NATIVE_FILE, *(device.ep_metadata["library_path"] for device in plugin_devices(ort))}
        for key in sorted({*_HIDDEN_CONFIG_KEYS, *(key for binary in binaries for key in _config_keys(binary))}):
            with contextlib.suppress(RuntimeError):
                entries[key] = options.get_session_config_entry(key)
        plain = {name: int(value) if hasattr(value, "name") else value for name, value in changed.items()}
        return cls(plain, entries)

    def restore(self, ort: Any) -> Any:
        """Returns new `SessionOptions` with these settings."""
        options = ort.SessionOptions()
        for name, value in self.values.items():
            setattr(options, name, type(getattr(options, name))(value))
        if not os.path.isdir(os.path.dirname(options.optimized_model_filepath) or os.curdir):
            options.optimized_model_filepath = ""  # the original has written it
        for key, value in self.entries.items():
            options.add_session_config_entry(key, value)
        return options


class SessionState(NamedTuple):
    content: bytes
    path: str | None
    external_data: dict[str, str | None]
    """The digest of each file."""
    providers: list[Provider]
    """Empty for `auto`, which then chooses again."""
    options: SavedOptions
    keywords: dict[str, Any]
    input_shapes: dict[str, list[Any]]
    """They show which dimensions were overridden, which the options do not."""
    sync: str = "device"

    @classmethod
    def of(
        cls, ort: Any, session: Any, source: ModelSource, providers: list[Provider], keywords: dict[str, Any]
    ) -> SessionState:
        """Returns the session's state. Raises `OrtkitError` if it would not be the same when made again."""
        options = SavedOptions.of(ort, session.get_session_options())
        for settings in (options.entries, *dict(providers).values()):
            for name, value in settings.items():
                if _ADDRESS_OPTION.search(name) and str(value) != "0":
                    raise _unpicklable(f"its option {name} is an address in this process")
        with source.content() as mapped:
            content = bytes(mapped)
        path = source.model if isinstance(source.model, str) else None
        digests = {}
        if model := _parse(content):
            if replaced := _replaced_initializer(ort, session, model):
                reason = f"its options hold the initializer {replaced!r}, which ONNX Runtime does not give back"
                raise _unpicklable(reason)
            digests = {name: _digest(_data_folder(path, options), name) for name in model.external_files()}
        shapes = {tensor.name: tensor.shape for tensor in session.get_inputs()}
        return cls(content, path, digests, providers, options, keywords, shapes, session.sync)

    def model_and_options(self) -> tuple[str | bytes, SavedOptions]:
        """Returns the model's path if the same file is here too, and else its bytes, with the options to load it."""
        folder = _data_folder(self.path, self.options)
        for name, digest in self.external_data.items():
            if digest is None or _digest(folder, name) != digest:
                file = os.path.join(folder, name)
                raise OrtkitError(f"the pickled session's external data, {file!r}, is missing here or is another file")
        with contextlib.suppress(OSError):
            if self.path and os.path.getsize(self.path) == len(self.content):
                with open(self.path, "rb") as stream:
                    if stream.read(len(self.content)) == self.content:
                        return self.path, self.options
        entries = {_EXTERNAL_DATA_FOLDER: folder} if self.external_data and folder else {}
        return self.content, self.options._replace(entries={**self.options.entries, **entries})

    def overridden_dimensions(self, session: Any) -> dict[str, int]:
        """Returns the dimensions that have a name in `session`, and had a size in the original."""
        shapes = ((tensor.shape, self.input_shapes.get(tensor.name, ())) for tensor in session.get_inputs())
        pairs = (pair for now, before in shapes for pair in zip(now, before))
        return {now: before for now, before in pairs if isinstance(now, str) and isinstance(before, int)}


@functools.cache
def _config_keys(path: str) -> tuple[str, ...]:
    """Returns the keys of config entries that a binary names. The options' entries can be read, but not listed."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as binary:
        return tuple(key.decode() for key in _CONFIG_KEY.findall(binary))


def _parse(content: bytes) -> Model | None:
    """Returns the model's structure, or None for the ORT format, which keeps no weights outside."""
    try:
        return None if content[4:8] == b"ORTM" else Model.of(Message(content, 0, len(content)))
    except Malformed:
        return None


def _replaced_initializer(ort: Any, session: Any, model: Model) -> str | None:
    """Returns the name of an initializer that the options replace, if there is one.

    `add_initializer` can't be read back, but it refuses a name twice, and each look at the options is a copy.
    """
    import numpy

    from ortkit.runtime.ort_compat import native_session

    options, value = native_session(session).session_options, ort.OrtValue.ortvalue_from_numpy(numpy.zeros(1, "f4"))
    for name in model.graph.initializers:
        try:
            options.add_initializer(name, value)
        except RuntimeError as error:
            if "already" in str(error):
                return name
    return None


def _data_folder(path: str | None, options: SavedOptions) -> str:
    return os.path.dirname(path) if path else options.entries.get(_EXTERNAL_DATA_FOLDER, "")


def _digest(folder: str, location: str) -> str | None:
    """Returns the digest of a file of external data, or None if it can't be read."""
    try:
        return sha256_of(os.path.join(folder, location))
    except (OSError, ValueError):
        return None


def _unpicklable(reason: str) -> OrtkitError:
    return OrtkitError(f"this session can't be pickled, as {reason}: make it where it is used")
