"""The doctor's findings on a running process. Imported only once something is amiss, or proof is asked for.

The probe runs in a child, which is another process to the GPU. So a GPU that it finds occupied may be this process's.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from typing import Any

from ortkit.catalog.devices import Device
from ortkit.collect.gather import DEFAULT_SECONDS, Target, gather, probe_request
from ortkit.errors import DeviceError
from ortkit.logs.scan import recognise
from ortkit.logs.text import gist
from ortkit.records.codec import decode
from ortkit.records.facts import Facts, Probe
from ortkit.records.findings import Finding, Report
from ortkit.records.packages import Interpreter
from ortkit.remedies import cli_lines
from ortkit.rules import judge, probe
from ortkit.rules.evidence import Remedy, finding, row
from ortkit.runtime.process import can_spawn, initial_variables
from ortkit.vendors.nvidia.rules import occupancy

_STARTING_THE_PROVIDER = re.compile(
    r"expr=(cudaSetDevice|cudaDeviceSynchronize|cudaMemGetInfo|cu\w+Create(WithFlags)?\()"
)


def prove(process: Interpreter, device: Device, preload: Sequence[str]) -> Report:
    """Raises `DeviceError` unless this process, with these libraries, can use the device."""
    facts = _facts(process, device, preload)
    report = judge(facts)
    if _is_only_occupied(facts, report) and _has_context(facts):
        own = _probe_here(probe_request(_target(process, preload), device, facts))
        report = judge(facts._replace(probe=own))
        if _is_short_of_memory_for_tensors(own.error):  # it has the GPU, and may have filled that itself
            return report
    if not report.ok:
        raise DeviceError(str(device), report.findings)
    return report


def reasons_not_to_try(process: Interpreter, device: Device, preload: Sequence[str]) -> tuple[Finding, ...]:
    """Returns the findings that make a session futile or unsafe. Only trying tells whether the GPU is free for it."""
    facts = _facts(process, device, preload)
    report = judge(facts)
    return () if report.ok or _is_only_occupied(facts, report) else report.findings


def explain(
    process: Interpreter, device: Device, preload: Sequence[str], error: str, is_device_fault: bool
) -> DeviceError | None:
    """The error for a failure in the process; None if the device works and `error` is the model's own."""
    if _is_short_of_memory_for_tensors(error) and not is_device_fault:
        return None
    facts, match = _facts(process, device, preload), recognise(error)
    report = judge(facts)
    remarks = report.findings
    if _is_only_occupied(facts, report):
        occupied, remarks = remarks[0], remarks[1:]
        if occupied.code == "allocation-failed" and match and occupancy.may_be_for_want_of_memory(match):
            return DeviceError(str(device), report.findings)
    elif not report.ok:
        return DeviceError(str(device), report.findings)
    is_an_operator_s = match and match.code == "gpu-call-failed" and not _STARTING_THE_PROVIDER.search(error)
    if not is_device_fault and (match is None or is_an_operator_s):
        return None
    evidence = [row("error", match.quote if match else gist(error))]
    if match:
        cause = probe.explain(facts, match, evidence)
    else:
        advice = "Check the provider's options, and restart Python if packages have changed. To see the details, run:"
        message = f"{device.providers[0]} fails in this process, although the environment is sound."
        cause = finding("provider-load-failed", message, evidence, Remedy(advice, cli_lines.doctor(facts, "--verbose")))
    return DeviceError(str(device), (cause, *remarks))


def blame_environment(process: Interpreter, device: Device, preload: Sequence[str], error: BaseException) -> None:
    """Raises `DeviceError` if the environment has an error. A model's own failure keeps its exception."""
    facts = _facts(process, device, preload)
    report = judge(facts)
    if report.verdict == "broken":
        raise DeviceError(str(device), report.findings) from error
    match = recognise(str(error)) if _is_only_occupied(facts, report) else None
    if match and (cause := probe.failed_launch(facts, match, [row("error", match.quote)])):
        raise DeviceError(str(device), (cause, *report.findings[1:])) from error


def report_on(process: Interpreter, device: Device, preload: Sequence[str], probe: bool = True) -> Report:
    return judge(_facts(process, device, preload, probe))


def _target(process: Interpreter, preload: Sequence[str]) -> Target:
    return Target(process.executable, process.path, tuple(preload), initial_variables(process), process)


def _facts(process: Interpreter, device: Device, preload: Sequence[str], probe: bool = True) -> Facts:
    return gather(_target(process, preload), device, probe and can_spawn(process.executable))


def _is_only_occupied(facts: Facts, report: Report) -> bool:
    return report.verdict == "no-gpu" and occupancy.of_probe(facts) is not None


def _is_short_of_memory_for_tensors(error: str) -> bool:
    """That is a model's own error. Too little memory for the provider to start at all is the device's."""
    match = recognise(error)
    return match is not None and match.code == "allocation-failed" and not _STARTING_THE_PROVIDER.search(error)


def _has_context(facts: Facts) -> bool:
    from ortkit.standalone.driver import has_context  # it needs ctypes, which a Python may have been built without

    library = facts.driver.library if facts.driver else None
    return library is not None and has_context(library.path, facts.device_id)


def _probe_here(request: dict[str, Any]) -> Probe:
    """Runs the probe in this process. A thread of its own gives it a time limit, and keeps the caller's current GPU."""
    from ortkit.standalone.probe import run

    fields: dict[str, Any] = {"stage": "start"}
    thread = threading.Thread(target=run, args=({**request, "own_imports": [], "quiet": True}, fields.update))
    thread.daemon = True
    thread.start()
    thread.join(DEFAULT_SECONDS)
    if thread.is_alive():
        return Probe(fields["stage"], "hung", f"gave no answer within {DEFAULT_SECONDS:g} seconds")
    return decode(Probe, {**fields, "ending": "finished"})
