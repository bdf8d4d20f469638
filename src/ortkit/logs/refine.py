"""Refines the meaning of a message with the rest of its log, and with the catalogue."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ortkit.catalog import api
from ortkit.catalog.providers import FLAVOURS
from ortkit.catalog.releases import Release, releases
from ortkit.logs.lines import LineScanner
from ortkit.logs.scan import Clue
from ortkit.logs.signatures import GPU_BUSY, Category
from ortkit.rules import scripts
from ortkit.rules.evidence import Remedy
from ortkit.util.text import listing
from ortkit.util.versions import major, numbers
from ortkit.vendors.nvidia import catalog
from ortkit.vendors.nvidia.rules import occupancy

_IMPOSSIBLE_BYTES = 1 << 44


class LogFinding(NamedTuple):
    category: Category
    code: str
    message: str
    quote: str
    notes: tuple[tuple[str, str], ...] = ()
    remedy: Remedy | None = None

    def with_note(self, label: str, note: str) -> LogFinding:
        return self._replace(notes=(*self.notes, (label, note)))


class LogContext:
    """What else was pasted: a list of packages, nvidia-smi, nvcc, names of files."""

    def __init__(self, hints: Sequence[Clue], lines: LineScanner) -> None:
        self._hints, self.packages, self.killed = hints, lines.packages, lines.killed
        self.flavours = {name: v for name, v in self.packages.items() if name in FLAVOURS and not v.endswith("+gpu")}

    def hint(self, name: str) -> Clue | None:
        return next((hint for hint in self._hints if hint.code == name), None)

    def values(self, name: str, group: str) -> list[str]:
        return [hint.values[group] for hint in self._hints if hint.code == name]

    def majors(self, product: str) -> dict[int, str]:
        """Returns the major versions of `cuda` or `cudnn` that the log shows, each with its evidence."""
        absent = set(map(_soname, self.values("absent", "library")))
        names = (
            _soname(f"libcu{name}" if ".so" in name else f"{name}.dll") for name in self.values("named", "library")
        )
        files = [name for name in names if catalog.product_of(name) == product]
        number = catalog.cuda_major_of if product == "cuda" else catalog.soname_major
        lacking = {number(name) for name in absent if catalog.product_of(name) == product}
        found = {number(name) or 0: name for name in files if number(name) not in lacking}
        tools = self.values("toolkit", "cuda") if product == "cuda" else self.values("cudnn", "cudnn")
        found.update({int(version): f"a toolkit or a header of release {version}" for version in tools})
        for name, version in self.packages.items():
            for cuda in catalog.CUDA_MAJORS:
                wheel = catalog.FAMILIES["cublas" if product == "cuda" else "cudnn"].wheel(cuda)
                is_runtime = name == catalog.FAMILIES["cudart"].wheel(cuda) or f"+cu{cuda}" in version
                if name == wheel or (product == "cuda" and is_runtime):
                    found[cuda if product == "cuda" else major(version) or 0] = f"{name} {version}"
        return found


def refined(clues: Sequence[Clue], context: LogContext) -> list[LogFinding]:
    findings = []
    for clue in clues:
        finding = LogFinding(clue.signature.category, clue.code, clue.message, clue.quote)
        findings.append(_REFINERS[clue.code](finding, clue, context) if clue.code in _REFINERS else finding)
    if (
        context.hint("build")
        and context.hint("onnx")
        and (full := context.hint("out of memory") or _first(clues, "allocation-failed"))
    ):
        message = (
            "ONNX Runtime was built. What ran out of GPU memory is its unit tests, which build.sh runs afterwards."
        )
        remedy = Remedy("For a build command that neither builds nor runs them, run:", "ortkit plan --format source")
        findings.insert(0, LogFinding("device", "allocation-failed", message, full.quote, remedy=remedy))
    # After one call has failed, others fail in any way.
    if findings and findings[0].code == "gpu-call-failed" and all(r.quote != findings[0].quote for r in findings[1:]):
        is_first = all(r.category != "device" or r.code == "allocation-failed" for r in findings)
        findings[0] = findings[0]._replace(category="device") if is_first else findings[0]
    absent = context.hint("no driver")
    if (
        absent
        and "not detected" in absent.quote
        and context.hint("onnx")
        and all(r.category != "device" for r in findings)
    ):
        findings.append(LogFinding("device", "no-driver", "The container has no NVIDIA driver.", absent.quote))
    return [*_from_context_alone(context), *findings]


def _first(clues: Sequence[Clue], code: str) -> Clue | None:
    return next((clue for clue in clues if clue.code == code), None)


def _from_context_alone(context: LogContext) -> Iterator[LogFinding]:
    if len(context.flavours) > 1:
        labels = [f"{name} {version}" for name, version in context.flavours.items()]
        message = f"{listing(labels)} are installed together. They share one folder, where the last one written wins."
        yield LogFinding("device", "double-install", message, ", ".join(labels))
    if context.killed and (
        context.hint("onnx") or (context.hint("calibration") and not context.hint("other framework"))
    ):
        yield LogFinding(
            "model", "process-killed", "The system killed the process, most likely for want of memory.", context.killed
        )


def _soname(normalized: str) -> str:
    """Returns a library's file name, given its normalized form."""
    name = re.sub(r"(64|infer|plugin|parser)([0-9]{1,3})0?\.dll", r"\1_\2.dll", normalized).rstrip(".")
    name = re.sub("infer(?=plugin)", "infer_", name)
    family = catalog.family_of(name)
    return name.replace(family.name.lower(), family.name) if family else name


def _releases(has: Callable[[Release], bool]) -> str:
    versions = sorted({r.version for r in releases() if not r.feed and has(r)}, key=numbers)
    return f"onnxruntime-gpu {' to '.join(dict.fromkeys([versions[0], versions[-1]]))}" if versions else "another build"


def _missing_library(finding: LogFinding, clue: Clue, context: LogContext) -> LogFinding:
    soname = _soname(clue.values.get("library", ""))
    family = catalog.family_of(soname)
    if family is None or family.product not in ("cuda", "cudnn"):
        return finding
    is_cuda = family.product == "cuda"
    required = next(iter(context.values("requires", family.product)), None)
    wanted = (catalog.cuda_major_of if is_cuda else catalog.soname_major)(soname) or major(required)
    wheels = [family.wheel(cuda) for cuda in catalog.CUDA_MAJORS if cuda == wanted or not is_cuda]
    if listed := [
        name for name in wheels if name in context.packages and (is_cuda or major(context.packages[name]) == wanted)
    ]:
        message = f"{soname} is installed, in pip's folder, but the loader does not look there."
        return finding._replace(code="libs-not-on-path", message=message).with_note(
            "has", f"{listed[0]} {context.packages[listed[0]]}"
        )
    if wanted is None:
        return finding._replace(message=f"{soname}, a library of CUDA, can't be loaded.")
    title = "CUDA" if is_cuda else "cuDNN"
    finding = finding._replace(message=f"This build needs {title} {wanted}, and its {soname} can't be loaded.")
    builds = _releases(
        lambda r: r.needs.cuda_major == wanted if is_cuda else soname in (*r.needs.linked, *r.needs.first_use)
    )
    return _compared_with_installed(
        finding.with_note("wheel", f"on the default index, that is {builds}"), family.product, wanted, context
    )


def _compared_with_installed(finding: LogFinding, product: str, wanted: int, context: LogContext) -> LogFinding:
    present, title = context.majors(product), "CUDA" if product == "cuda" else "cuDNN"
    if wanted in present:
        return finding.with_note("has", f"{present[wanted]}, so it is probably only off the loader's path")
    if not present:
        return finding
    message = f"This build needs {title} {wanted}, but the log shows {title} {listing(sorted(present))}."
    finding = finding._replace(category="device", code=f"{product}-major-mismatch", message=message)
    return finding.with_note("has", listing(present.values()))


def _unnamed_library(finding: LogFinding, clue: Clue, context: LogContext) -> LogFinding:
    version, required = context.flavours.get("onnxruntime-gpu"), context.hint("requires")
    needs = next((release.needs for release in releases() if release.version == version), None)
    if required:
        wanted = {product: int(number) for product, number in reversed(list(required.values.items()))}
    elif needs and not context.values("absent", "library"):
        cudnn = catalog.soname_major(catalog.of_family("cudnn", (*needs.linked, *needs.first_use)) or "")
        wanted = {"cuda": needs.cuda_major or 0, "cudnn": cudnn or 0}
    else:
        return finding
    finding = finding.with_note("needs", f"CUDA {wanted['cuda']} and cuDNN {wanted['cudnn']}")
    mismatches = (_compared_with_installed(finding, product, number, context) for product, number in wanted.items())
    # An error that names its library comes before this guess.
    return next((found._replace(category="symptom") for found in mismatches if found.code != finding.code), finding)


def _driver_too_old(finding: LogFinding, clue: Clue, context: LogContext) -> LogFinding:
    if absent := context.hint("no driver"):
        message = "There is no NVIDIA driver. CUDA reports that as one that is too old."
        return finding._replace(code="no-driver", message=message).with_note("log", absent.quote)
    for version in context.values("driver", "version")[:1]:
        fitting = [cuda for cuda in catalog.CUDA_MAJORS if catalog.driver_supports(version, cuda, "linux")]
        builds = _releases(lambda release: release.needs.cuda_major == max(fitting, default=0))  # noqa: B023
        limit = f"up to CUDA {max(fitting)}, as in {builds}" if fitting else "none of the current releases"
        return finding._replace(message="The driver is too old for this build's CUDA.").with_note(
            "driver", f"{version} serves {limit}"
        )
    return finding


def _failed_call(finding: LogFinding, clue: Clue, context: LogContext) -> LogFinding:
    if context.hint("library start") and occupancy.may_be_for_want_of_memory(clue):
        return finding.with_note("note", "cuBLAS and cuDNN also fail to start like this on a GPU that is full")
    cudnn = next((version for name, version in context.packages.items() if name.startswith("nvidia-cudnn")), None)
    is_recent = cudnn is None or numbers(cudnn) >= numbers(catalog.CUDNN_DROP_RELEASE)
    if not context.hint("cudnn execution") or not is_recent:
        return finding
    if gpu := context.hint("old gpu"):
        message = f"cuDNN fails on a GPU that it no longer supports from release {catalog.CUDNN_DROP_RELEASE}."
        return finding._replace(category="device", code="cudnn-dropped-gpu", message=message).with_note(
            "gpu", gpu.quote
        )
    return finding.with_note(
        "note", f"on Maxwell, Pascal and Volta GPUs, cuDNN from {catalog.CUDNN_DROP_RELEASE} fails like this"
    )


def _allocation(finding: LogFinding, clue: Clue, context: LogContext) -> LogFinding:
    if int(clue.values.get("size") or 0) > _IMPOSSIBLE_BYTES:
        return finding._replace(
            message="An impossible amount of memory was asked for: a shape is corrupt, the GPU is not small."
        )
    return finding


def _busy(finding: LogFinding, clue: Clue, context: LogContext) -> LogFinding:
    return finding._replace(remedy=occupancy.WAIT_FOR_THE_GPU) if clue.signature == GPU_BUSY else finding


def _optimum(finding: LogFinding, clue: Clue, context: LogContext) -> LogFinding:
    """Allows for a false alarm: Optimum looks for CUDA in `_ld_preload.py`, which is empty from 1.16.0."""
    note = "either both wheels are installed or, with Optimum 1.13.1 on onnxruntime-gpu 1.16.0, it is a false alarm"
    finding = finding.with_note("note", f"{note}: then upgrade Optimum")
    if list(context.flavours) == ["onnxruntime-gpu"]:
        message = "Optimum reports a double install, but only the GPU wheel is listed: this is a false alarm."
        return finding._replace(
            message=message, remedy=Remedy("To get an Optimum without it, run:", "pip install -U optimum")
        )
    return finding._replace(remedy=Remedy("To see which it is, run in that environment:", "ortkit doctor"))


def _missing_name(finding: LogFinding, clue: Clue, context: LogContext) -> LogFinding:
    dotted = ".".join(filter(None, [clue.values["module"], clue.values.get("name")]))
    if (lifetime := api.lifetime_of(dotted)) is None:
        return finding._replace(message=f"The installed ONNX Runtime has no {dotted}.")
    ways = scripts.other_ways(dotted, next(iter(context.flavours.values()), None))
    return finding._replace(
        message=f"The installed ONNX Runtime has no {dotted}, which was {lifetime}.",
        notes=tuple(("or", way) for way in ways),
        remedy=scripts.any_release_with(lifetime),
    )


def _no_wheel(finding: LogFinding, clue: Clue, context: LogContext) -> LogFinding:
    if offline := context.hint("no network"):
        message = "pip found no wheel of ONNX Runtime because it could not reach its index."
        remedy = Remedy(
            "Repair the network or, on a machine that has one, download the wheels with:", "ortkit bundle DIR"
        )
        return finding._replace(message=message, remedy=remedy).with_note("log", offline.quote)
    return finding


def _absent_part(finding: LogFinding, clue: Clue, context: LogContext) -> LogFinding:
    """Tells a gutted package from a source folder, by where the traceback's files lie."""
    if not (clue.values.get("module", "").startswith("onnxruntime.capi") and context.hint("its files")):
        return finding
    if context.hint("installed files"):
        return finding._replace(code="gutted-install", message="Files of the installed package are missing.")
    return finding._replace(code="shadowed-module", message="A folder named onnxruntime hides the installed package.")


_REFINERS = {
    "no-wheel-for-platform": _no_wheel,
    "shadowed-module": _absent_part,
    "gutted-install": _absent_part,
    "cuda-lib-missing": _missing_library,
    "cudnn-missing": _missing_library,
    "provider-load-failed": _unnamed_library,
    "driver-too-old": _driver_too_old,
    "gpu-call-failed": _failed_call,
    "allocation-failed": _allocation,
    "cuda-init-failed": _busy,
    "double-install": _optimum,
    "api-missing": _missing_name,
}
