"""The doctor's findings on a running process. Imported only once something is amiss, or proof is asked for."""

from __future__ import annotations

from collections.abc import Sequence

from ortkit.catalog.devices import Device
from ortkit.collect.gather import Target, gather
from ortkit.diagnosis import judge, probe, shell
from ortkit.diagnosis.wording import Remedy, finding, row
from ortkit.errors import DeviceError
from ortkit.logs.scan import recognise
from ortkit.logs.text import gist
from ortkit.records.facts import Facts
from ortkit.records.findings import Report
from ortkit.records.packages import Interpreter
from ortkit.runtime.process import can_spawn, initial_variables


def prove(process: Interpreter, device: Device, preload: Sequence[str]) -> None:
    """Raises `DeviceError` unless a child process with these libraries runs a model on the device."""
    report = report_on(process, device, preload)
    if not report.ok:
        raise DeviceError(str(device), report.findings)


def explain(
    process: Interpreter, device: Device, preload: Sequence[str], error: str, is_device_fault: bool
) -> DeviceError | None:
    """The error for a failure in the process; None if the device works and `error` is the model's own."""
    facts = _facts(process, device, preload)
    report = judge(facts)
    if not report.ok:
        return DeviceError(str(device), report.findings)
    match = recognise(error)
    if not (match or is_device_fault):
        return None
    evidence = [row("error", match.quote if match else gist(error))]
    if match:
        cause = probe.explain(facts, match, evidence)
    else:
        advice = "Check the provider's options, and restart Python if packages have changed. To see the details, run:"
        message = f"{device.providers[0]} fails in this process, although the environment is sound."
        cause = finding("provider-load-failed", message, evidence, Remedy(advice, shell.doctor(facts, "--verbose")))
    return DeviceError(str(device), (cause, *report.findings))


def blame_environment(process: Interpreter, device: Device, preload: Sequence[str], error: BaseException) -> None:
    """Raises `DeviceError` if the environment has an error. A model's own failure keeps its exception."""
    report = report_on(process, device, preload)
    if report.verdict == "broken" and report.findings[0].code != "allocation-failed":
        raise DeviceError(str(device), report.findings) from error


def report_on(process: Interpreter, device: Device, preload: Sequence[str], probe: bool = True) -> Report:
    return judge(_facts(process, device, preload, probe))


def _facts(process: Interpreter, device: Device, preload: Sequence[str], probe: bool = True) -> Facts:
    target = Target(process.executable, process.path, tuple(preload), initial_variables(process), process)
    return gather(target, device, probe and can_spawn(process.executable))
