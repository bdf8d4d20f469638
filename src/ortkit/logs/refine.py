"""Refines the meaning of a message with the rest of its log, and with the catalogue."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ortkit.catalog import api, codes
from ortkit.logs import hints
from ortkit.logs.context import LogContext, LogFinding
from ortkit.logs.scan import LogMatch
from ortkit.records.problems import Remedy
from ortkit.util.text import listing
from ortkit.vendors.nvidia.logs.refine import REFINERS

_IMPOSSIBLE_BYTES = 1 << 44


def refined(matches: Sequence[LogMatch], context: LogContext) -> list[LogFinding]:
    """Returns a finding for each match, and those that only the context shows."""
    findings = []
    for match in matches:
        finding = LogFinding(match.signature.category, match.kind, match.message, match.quote)
        findings.append(_REFINERS[match.kind](finding, match, context) if match.kind in _REFINERS else finding)
    if tests := _tests_out_of_memory(matches, context):
        findings.insert(0, tests)
    if findings and _is_first_failure(findings[0], findings[1:]):
        findings[0] = findings[0]._replace(category="device")
    absent, has_cause = context.hint(hints.NO_DRIVER), any(finding.category == "device" for finding in findings)
    if absent and "not detected" in absent.quote and context.hint(hints.ONNX) and not has_cause:
        findings.append(LogFinding("device", codes.NO_DRIVER, "The container has no NVIDIA driver.", absent.quote))
    return [*_from_context_alone(context), *findings]


def _tests_out_of_memory(matches: Sequence[LogMatch], context: LogContext) -> LogFinding | None:
    """Returns a finding if memory ran out in the log of a build from source."""
    failures = (match for match in matches if match.kind is codes.ALLOCATION_FAILED)
    full = context.hint(hints.OUT_OF_MEMORY) or next(failures, None)
    if not (full and context.hint(hints.SOURCE_BUILD) and context.hint(hints.ONNX)):
        return None
    message = "ONNX Runtime was built. What ran out of GPU memory is its unit tests, which build.sh runs afterwards."
    remedy = Remedy("For a build command that neither builds nor runs them, run:", "ortkit plan --format source")
    return LogFinding("device", codes.ALLOCATION_FAILED, message, full.quote, remedy=remedy)


def _is_first_failure(first: LogFinding, later: Sequence[LogFinding]) -> bool:
    """Tells whether a failed call is itself the cause. After one call has failed, allocations fail too."""
    return first.kind is codes.GPU_CALL_FAILED and all(
        other.quote != first.quote and (other.category != "device" or other.kind is codes.ALLOCATION_FAILED)
        for other in later
    )


def _from_context_alone(context: LogContext) -> Iterator[LogFinding]:
    if len(context.flavours) > 1:
        labels = [f"{name} {version}" for name, version in context.flavours.items()]
        message = f"{listing(labels)} are installed together. They share one folder, where the last one written wins."
        yield LogFinding("device", codes.DOUBLE_INSTALL, message, ", ".join(labels))
    if context.killed and (
        context.hint(hints.ONNX) or (context.hint(hints.CALIBRATION) and not context.hint(hints.OTHER_FRAMEWORK))
    ):
        yield LogFinding(
            "model",
            codes.PROCESS_KILLED,
            "The system killed the process, most likely for want of memory.",
            context.killed,
        )


def _allocation(finding: LogFinding, match: LogMatch, context: LogContext) -> LogFinding:
    if int(match.values.get("size") or 0) > _IMPOSSIBLE_BYTES:
        return finding._replace(
            message="An impossible amount of memory was asked for: a shape is corrupt, the GPU is not small."
        )
    return finding


def _optimum(finding: LogFinding, match: LogMatch, context: LogContext) -> LogFinding:
    """Allows for a false alarm: Optimum looks for CUDA in `_ld_preload.py`, which is empty from 1.16.0."""
    note = "either both wheels are installed or, with Optimum 1.13.1 on onnxruntime-gpu 1.16.0, it is a false alarm"
    finding = finding.with_note("note", f"{note}: then upgrade Optimum")
    if list(context.flavours) == ["onnxruntime-gpu"]:
        message = "Optimum reports a double install, but only the GPU wheel is listed: this is a false alarm."
        return finding._replace(
            message=message, remedy=Remedy("To get an Optimum without it, run:", "pip install -U optimum")
        )
    return finding._replace(remedy=Remedy("To see which it is, run in that environment:", "ortkit doctor"))


def _missing_name(finding: LogFinding, match: LogMatch, context: LogContext) -> LogFinding:
    dotted = ".".join(filter(None, [match.values["module"], match.values.get("name")]))
    if (lifetime := api.lifetime_of(dotted)) is None:
        return finding._replace(message=f"The installed ONNX Runtime has no {dotted}.")
    ways = api.other_ways(dotted, next(iter(context.flavours.values()), None))
    bounds = ",".join(f"{operator}{release}" for operator, release in zip((">=", "<"), lifetime) if release)
    advice = (
        "To see whether a release that has it fits the machine, run `ortkit doctor SCRIPT`. To just install one, run:"
    )
    return finding._replace(
        message=f"The installed ONNX Runtime has no {dotted}, which was {lifetime}.",
        notes=tuple(("or", way) for way in ways),
        remedy=Remedy(advice, f'pip install "onnxruntime-gpu{bounds}"'),
    )


def _no_wheel(finding: LogFinding, match: LogMatch, context: LogContext) -> LogFinding:
    if offline := context.hint(hints.NO_NETWORK):
        message = "pip found no wheel of ONNX Runtime because it could not reach its index."
        remedy = Remedy(
            "Repair the network or, on a machine that has one, download the wheels with:", "ortkit bundle DIR"
        )
        return finding._replace(message=message, remedy=remedy).with_note("log", offline.quote)
    return finding


def _absent_part(finding: LogFinding, match: LogMatch, context: LogContext) -> LogFinding:
    """Tells a gutted package from a source folder, by where the traceback's files lie."""
    if not (match.values.get("module", "").startswith("onnxruntime.capi") and context.hint(hints.PACKAGE_FILES)):
        return finding
    if context.hint(hints.INSTALLED_FILES):
        return finding._replace(kind=codes.GUTTED_INSTALL, message="Files of the installed package are missing.")
    return finding._replace(
        kind=codes.SHADOWED_MODULE, message="A folder named onnxruntime hides the installed package."
    )


_REFINERS = {
    **REFINERS,
    codes.NO_WHEEL_FOR_PLATFORM: _no_wheel,
    codes.SHADOWED_MODULE: _absent_part,
    codes.GUTTED_INSTALL: _absent_part,
    codes.ALLOCATION_FAILED: _allocation,
    codes.DOUBLE_INSTALL: _optimum,
    codes.API_MISSING: _missing_name,
}
