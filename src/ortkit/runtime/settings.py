"""`SessionOptions` as plain data, and back."""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import re
from typing import Any, NamedTuple

from ortkit.standalone.providers import plugin_devices

_KEY = re.compile(rb"\0((?:session|optimization|ep|mlas)\.[\w.]+)(?=\0)")
# In some builds these stand only in a provider's library, or are folded into instructions.
_KEYS_ELSEWHERE = (
    "session.load_model_format",
    "session.use_ort_model_bytes_directly",
    "ep.context_node_name_prefix",
    "ep.share_ep_contexts",
    "ep.stop_share_ep_contexts",
)


class Settings(NamedTuple):
    values: dict[str, Any]
    """The attributes that differ from their defaults, so that another release need not know the rest."""
    entries: dict[str, str]

    @classmethod
    def of(cls, ort: Any, options: Any) -> Settings:
        defaults, entries = ort.SessionOptions(), {}
        names = [name for name, member in vars(ort.SessionOptions).items() if isinstance(member, property)]
        changed = {name: getattr(options, name) for name in names if getattr(options, name) != getattr(defaults, name)}
        plugins = (device.ep_metadata["library_path"] for device in plugin_devices(ort))
        binaries = {ort.capi.onnxruntime_pybind11_state.__file__, *plugins}
        for key in sorted({*_KEYS_ELSEWHERE, *(key for binary in binaries for key in _keys_in(binary))}):
            with contextlib.suppress(RuntimeError):
                entries[key] = options.get_session_config_entry(key)
        plain = {name: int(value) if hasattr(value, "name") else value for name, value in changed.items()}
        return cls(plain, entries)

    def as_options(self, ort: Any) -> Any:
        options = ort.SessionOptions()
        for name, value in self.values.items():
            setattr(options, name, type(getattr(options, name))(value))
        if not os.path.isdir(os.path.dirname(options.optimized_model_filepath) or os.curdir):
            options.optimized_model_filepath = ""  # the original has written it
        for key, value in self.entries.items():
            options.add_session_config_entry(key, value)
        return options


@functools.cache
def _keys_in(path: str) -> tuple[str, ...]:
    """Entries can be read, but not listed. Those that have any effect are named in the binaries that read them."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as binary:
        return tuple(key.decode() for key in _KEY.findall(binary))
