"""The two small distributions that ortkit makes itself: the start-up hook, and the placeholder for the CPU wheel."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ortkit.records.plans import Wheel
from ortkit.standalone import preload
from ortkit.standalone.preload import load
from ortkit.util import paths

HOOK = "ortkit-preload"
_HOOK_PACKAGE = "_ortkit_preload"
_UNIX = 3
_WHEEL_FILE = b"Wheel-Version: 1.0\nGenerator: ortkit\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


class GeneratedWheel(NamedTuple):
    name: str
    version: str
    summary: str
    files: Mapping[str, bytes]
    requires: tuple[str, ...] = ()

    @property
    def metadata(self) -> str:
        return f"{self._stem}.dist-info"

    @property
    def filename(self) -> str:
        return f"{self._stem}-py3-none-any.whl"

    def installed_files(self) -> dict[str, bytes]:
        return self._with_metadata({"INSTALLER": b"ortkit\n"})

    def wheel(self) -> bytes:
        """Returns the archive: the same bytes every time, so that lock files can hold its hash."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as wheel:
            for path, content in self._with_metadata({}).items():
                entry = zipfile.ZipInfo(path)
                entry.create_system = _UNIX
                entry.external_attr = 0o100644 << 16
                wheel.writestr(entry, content)
        return archive.getvalue()

    @property
    def _stem(self) -> str:
        return f"{self.name.replace('-', '_')}-{self.version}"

    def _with_metadata(self, extra: Mapping[str, bytes]) -> dict[str, bytes]:
        lines = ["Metadata-Version: 2.1", f"Name: {self.name}", f"Version: {self.version}", f"Summary: {self.summary}"]
        lines += [f"Requires-Dist: {requirement}" for requirement in self.requires]
        header = "".join(f"{line}\n" for line in lines).encode()
        described = {"METADATA": header, "WHEEL": _WHEEL_FILE, **extra}
        files = {**self.files, **{f"{self.metadata}/{name}": content for name, content in described.items()}}
        rows = [f"{path},sha256={_digest(content)},{len(content)}\n" for path, content in files.items()]
        return {**files, f"{self.metadata}/RECORD": "".join([*rows, f"{self.metadata}/RECORD,,\n"]).encode()}


def hook(libraries: Iterable[str], sites: Iterable[str]) -> GeneratedWheel:
    """Returns the start-up hook. A library within one of `sites` is listed relative to it, so the hook can move."""
    sites = list(sites)
    listed = [next(filter(None, (paths.within(site, path) for site in sites)), path) for path in libraries]
    sources = [Path(module.__file__ or "") for module in (preload, load)]
    files = {
        **{f"{_HOOK_PACKAGE}/{source.name}": source.read_bytes() for source in sources},
        f"{_HOOK_PACKAGE}/{load.LIST}": json.dumps({"format": load.FORMAT, "libraries": listed}, indent=1).encode(),
        f"{_HOOK_PACKAGE}.pth": f"import {_HOOK_PACKAGE}; {_HOOK_PACKAGE}.watch()\n".encode(),
    }
    version = f"{load.FORMAT}+h{hashlib.sha256(b''.join(files.values())).hexdigest()[:8]}"
    return GeneratedWheel(HOOK, version, "Loads NVIDIA's libraries on import onnxruntime. Made by ortkit fix.", files)


def placeholder(runtime: Wheel) -> GeneratedWheel:
    """Returns an empty `onnxruntime` wheel, which satisfies all who require that and overwrites nothing."""
    version = f"{(runtime.version or '').partition('+')[0]}+gpu"
    summary = f"Empty. Keeps the CPU wheel from replacing {runtime.name}. Made by ortkit fix."
    return GeneratedWheel("onnxruntime", version, summary, {}, (runtime.requirement,))


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
