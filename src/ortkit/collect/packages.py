"""The installed distributions that bear on ONNX Runtime, read from their metadata on disk."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ortkit.collect import wheel_record
from ortkit.native.loader import identity, names_in
from ortkit.records.packages import Distribution, Interpreter

_MAYBE_FLAVOUR = re.compile(r".*onnxruntime.*|ort-.*nightly.*")
_FLAVOUR_BY_NAME = re.compile(
    r"onnxruntime(-(gpu|directml|openvino|training|rocm|migraphx|webgpu))?|ort-nightly(-gpu)?"
)
_AUDITED = re.compile(r"nvidia-.*|tensorrt.*-libs|numpy")
_NOTED = re.compile(r"torch|tensorrt.*|protobuf|ortkit-preload")
_BOUNDED = r"(?:numpy|protobuf)[^;\n]*(?:<|==|~=)|numpy[^;\n]*>=? *2"
_REQUIREMENT = rf"\nRequires-Dist: *((?i:onnxruntime|nvidia[-_]|tensorrt|{_BOUNDED}).*)"
_EXTRA = r"""extra *== *["']([^"']*)"""
_VERSION = r"(?m)^Version: *(\S+)"
_METADATA_BYTES = 1 << 17
_SMALL_FILE = 1 << 20


class Listed(NamedTuple):
    name: str
    version: str
    metadata: str
    location: str

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}"


def read_all(interpreter: Interpreter, hash_binaries: bool = False) -> tuple[Distribution, ...]:
    found, everything = [], list(listed_in(interpreter.path))
    nvidia_s = {listed.name for listed in everything if listed.name.startswith("nvidia-")}
    for listed in everything:
        metadata = _text(listed.metadata, "METADATA") or _text(listed.metadata, "PKG-INFO")
        header = metadata.partition("\n\n")[0]
        requires = _applicable(re.findall(_REQUIREMENT, header), interpreter, nvidia_s)
        if requires or any(pattern.fullmatch(listed.name) for pattern in (_MAYBE_FLAVOUR, _AUDITED, _NOTED)):
            listed = listed._replace(version=next(iter(re.findall(_VERSION, header)), listed.version))
            found.append(_audit(listed, requires, float("inf") if hash_binaries else _SMALL_FILE))
    return tuple(found)


def read_essentials(interpreter: Interpreter) -> tuple[Distribution, ...]:
    """Only ONNX Runtime and NumPy, and only the sizes of their binaries: quick enough for every process."""
    numpy_is_loaded = any("_multiarray_umath" in path for path in interpreter.loaded)
    return tuple(
        Distribution(*listed) if listed.name == "numpy" and numpy_is_loaded else _audit(listed, (), hash_up_to=0)
        for listed in listed_in(interpreter.path, ("onnxruntime", "numpy-"))
    )


def has_flavour(path: Iterable[str]) -> bool:
    return any(_FLAVOUR_BY_NAME.fullmatch(listed.name) for listed in listed_in(path))


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def listed_in(path: Iterable[str], prefixes: tuple[str, ...] = ("",)) -> Iterator[Listed]:
    seen = set()
    for location in path:
        if (folder := identity(location)) in seen:  # a venv's lib64 is a link to its lib
            continue
        seen.add(folder)
        names = [name for name in names_in(location) if name.startswith(prefixes)]
        # pip leaves `~nnxruntime-1.0.dist-info` behind when it is interrupted; such a folder stands for nothing.
        for name in sorted(name for name in names if name.endswith((".dist-info", ".egg-info")) and name[0] != "~"):
            yield named_by(location, name)


def named_by(location: str, metadata_name: str) -> Listed:
    project, _, rest = metadata_name.rpartition(".")[0].partition("-")
    return Listed(canonical(project), rest.partition("-")[0], os.path.join(location, metadata_name), location)


def _audit(listed: Listed, requires: tuple[str, ...], hash_up_to: float) -> Distribution:
    installer = _text(listed.metadata, "INSTALLER").strip()
    maybe_flavour = _MAYBE_FLAVOUR.fullmatch(listed.name)
    is_audited = maybe_flavour or _AUDITED.fullmatch(listed.name)
    entries = wheel_record.read(listed.metadata, only_binaries=not (maybe_flavour and hash_up_to)) if is_audited else []
    if os.path.exists(os.path.join(listed.metadata, "RECORD")):
        flavour = any(entry.path.startswith("onnxruntime/capi/") for entry in entries)
    else:
        # Outside a site folder, metadata without a RECORD is what building leaves in a source tree.
        flavour = bool(_FLAVOUR_BY_NAME.fullmatch(listed.name)) and listed.location.endswith("-packages")
    binaries = [entry for entry in entries if entry.is_binary]
    checked = entries if flavour and hash_up_to else binaries
    if installer not in ("pip", "uv") and not installer.lower().startswith(("poetry", "pdm", "uv-")):
        # conda and Linux distributions patch and strip files after RECORD is written.
        checked = [wheel_record.Entry(entry.path, "", None) for entry in checked] if flavour else []
    checked = [entry if _is_hashed(entry) else entry._replace(digest="") for entry in checked]
    return Distribution(
        *listed,
        installer=installer,
        requires=requires,
        flavour=flavour,
        binaries=tuple(os.path.normpath(os.path.join(listed.location, entry.path)) for entry in binaries),
        damage=tuple(wheel_record.damage(listed.location, checked, hash_up_to)),
    )


def _is_hashed(entry: wheel_record.Entry) -> bool:
    """Only what a session runs: not NumPy's modules, and not the hundreds of scripts that come with ONNX Runtime."""
    if entry.is_binary:
        return not entry.path.startswith("numpy")
    return entry.path.startswith(("onnxruntime/capi/", "onnxruntime/__init__"))


def _applicable(lines: Iterable[str], interpreter: Interpreter, nvidia_s: set[str]) -> tuple[str, ...]:
    """Requirements without their markers, less those of other platforms.

    Nothing records which extras were asked for. JAX, TensorFlow and PyTorch's cuda-toolkit pin NVIDIA's wheels in
    one, so an extra's requirement counts if it names one of those that are installed.
    """

    def is_wanted(line: str) -> bool:
        return "extra" not in line.partition(";")[2] or canonical(re.split(r"[^\w.-]", line)[0]) in nvidia_s

    parts = [line.partition(";") for line in filter(is_wanted, lines)]
    return tuple(re.sub(r"[\s()]", "", text) for text, _, marker in parts if not marker or _holds(marker, interpreter))


def _holds(marker: str, interpreter: Interpreter) -> bool:
    if re.fullmatch(rf"""\s*{_EXTRA}["']\s*""", marker):  # the usual marker needs no parser
        return True
    from packaging.markers import Marker  # slow to import, and most environments never need it

    environment = {**interpreter.markers, "extra": next(iter(re.findall(_EXTRA, marker)), "")}
    try:
        return Marker(marker.strip()).evaluate(environment)
    except (ValueError, KeyError):
        return False


def _text(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    try:
        if not os.path.isfile(path):
            return ""
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(_METADATA_BYTES)
    except OSError:
        return ""
