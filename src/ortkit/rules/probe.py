"""Explains a failed probe that no other rule has."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ortkit.catalog import devices
from ortkit.logs.scan import Clue, recognise
from ortkit.logs.signatures import DRIVER_STATES
from ortkit.logs.text import gist
from ortkit.planning import queries
from ortkit.records.facts import Facts, Probe
from ortkit.records.findings import Finding
from ortkit.remedies import cli_lines
from ortkit.remedies.packages import cure
from ortkit.rules import windows
from ortkit.rules.evidence import Remedy, finding, row, rows
from ortkit.util.text import listing
from ortkit.vendors.nvidia.rules import hosts, occupancy

_DOING = {
    "start": "starting",
    "import": "importing onnxruntime",
    "provider": "registering the provider",
    "session": "making a session",
    "run": "running a model",
    "compare": "comparing results",
    "passed": "exiting",
}
_CONSEQUENCE = re.compile(r"assigned to the default CPU EP|Failed to create \w+ExecutionProvider|^Warning: max")
_MACHINE_CODES = {"no-driver", *(code for code, _ in DRIVER_STATES.values())}
_KERNEL_CODES = ("gpu-arch-unsupported", "driver-too-old")
_CURED_BY_ANOTHER_RELEASE = {"gpu-arch-unsupported", "executable-stack", "system-libc-too-old"}


def findings(facts: Facts, machine_is_at_fault: bool) -> Iterator[Finding]:
    """If the machine is known to lack a GPU, only a failure that would occur with one is reported."""
    probe = facts.probe
    if probe is None or probe.passed:
        return
    if cause := stopped_by_the_gpu(facts):
        if not machine_is_at_fault:
            yield cause
        return
    match = recognise(probe.output)
    if machine_is_at_fault and _is_for_want_of_a_gpu(facts, probe, match):
        return
    evidence = [row("probe", match.quote)] if match else list(_last_errors(probe))
    provider = devices.named(facts.provider).providers[0]
    if probe.ending != "finished" and not (match and match.code not in _MACHINE_CODES):
        message = f"A test of {provider} {probe.error} while {_DOING[probe.stage]}."
        patient = Remedy("A first run can be slow. To wait longer, run:", cli_lines.doctor(facts, "--timeout", "600"))
        remedy = patient if probe.ending == "hung" else cure(facts, reinstall=True)
        yield finding(f"probe-{probe.ending}", message, evidence, remedy)
    elif match:
        yield explain(facts, match, evidence)
    elif not probe.imported:
        yield finding("import-failed", "`import onnxruntime` fails.", evidence, cure(facts, reinstall=True))
    elif probe.plugins and provider.lower() not in map(str.lower, probe.providers):
        message = f"{listing(probe.plugins)} is installed, but finds no device that it can use."
        yield finding("no-device", message, evidence, hosts.get_a_gpu(facts), "warning")
    else:
        code, message = {
            "compare": ("wrong-result", f"{provider} runs the test model, but its result differs from the CPU's."),
            "run": ("gpu-call-failed", f"{provider} loads, but fails to run the test model."),
        }.get(probe.stage, ("provider-load-failed", f"{facts.label} fails to start {provider}."))
        yield finding(code, message, evidence, _unknown(facts))


def stopped_by_the_gpu(facts: Facts) -> Finding | None:
    """Return the finding for a probe that loaded everything, and met an occupied GPU or one that it has no code for."""
    probe = facts.probe
    if occupied := occupancy.of_probe(facts):
        return occupied
    match = recognise(probe.output) if probe and probe.stage == "run" else None
    return failed_launch(facts, match, [row("probe", match.quote)]) if match else None


def failed_launch(facts: Facts, match: Clue, evidence: list[str]) -> Finding | None:
    """Return the finding for an operator's error that says that the GPU can't run this build's kernels."""
    if match.code not in _KERNEL_CODES:
        return None
    needs, driver = queries.active_needs(facts), queries.driver_version(facts)
    evidence = [*evidence, *rows("gpu", (gpu.label for gpu in queries.gpus(facts)))]
    if match.code == "gpu-arch-unsupported":
        evidence += [row("has", " ".join(needs.gpu_targets))] if needs and needs.gpu_targets else []
        remedy = cure(facts, exclude=facts.build.version if facts.build else None)
        return finding(match.code, f"{facts.label} has no code that this GPU can run.", evidence, remedy)
    message = f"{f'Driver {driver}' if driver else 'The driver'} is too old for the GPU code of {facts.label}."
    return finding(match.code, message, evidence, hosts.install_driver(facts))


def _is_for_want_of_a_gpu(facts: Facts, probe: Probe, match: Clue | None) -> bool:
    if probe.stage != "session":
        return False
    if probe.ending != "finished":  # some builds call the driver while they load, and die if there is none
        return probe.ending == "crashed" and _has_no_driver(facts)
    return probe.provider_loaded or (match.code in _MACHINE_CODES if match else _has_no_driver(facts))


def explain(facts: Facts, match: Clue, evidence: list[str]) -> Finding:
    if occupied := occupancy.of_clue(facts, match, evidence):
        return occupied
    if match.code in _MACHINE_CODES:
        return finding(match.code, match.message, evidence, hosts.remedy_for(match.code, facts), "warning")
    if match.code == "windows-import-dll-failed":
        remedy = windows.install_dll(facts, "msvcp140.dll")
    elif match.code == "gpu-call-failed":
        remedy = _unknown(facts)
    elif facts.build and (match.code in _CURED_BY_ANOTHER_RELEASE or not devices.named(facts.provider).libraries):
        remedy = cure(facts, exclude=facts.build.version)
    else:
        remedy = cure(facts)
    return finding(match.code, match.message, evidence, remedy)


def symptom(facts: Facts) -> str | None:
    """One row of evidence on how the probe failed, unless that was only for want of a GPU."""
    probe = facts.probe
    if probe is None or probe.passed:
        return None
    if probe.ending != "finished":
        return row("probe", f"{probe.error} while {_DOING[probe.stage]}")
    if match := recognise(probe.output):
        is_absent = match.code in ("no-device", "no-driver", "driver-too-old") and probe.stage != "run"
        return None if is_absent else row("probe", match.quote)
    return None if "is not among" in probe.error else [*_last_errors(probe)][-1]


def _unknown(facts: Facts) -> Remedy:
    return Remedy(
        "The cause is not known. To get all the details, as a bug report, run:", cli_lines.doctor(facts, "--markdown")
    )


def _has_no_driver(facts: Facts) -> bool:
    """No file, a stub, or one that can't be loaded."""
    driver = facts.driver
    if driver is None:
        return False
    return not driver.library or driver.library.kind == "stub" or not driver.answer or driver.answer.status is None


def _last_errors(probe: Probe) -> Iterator[str]:
    """When a provider fails to load, the exception only says that the CPU was refused: the reason is in the log."""
    said = [gist(line) for line in (*probe.log.splitlines(), probe.error) if not _CONSEQUENCE.search(line)]
    return rows("probe", list(dict.fromkeys(filter(None, said)))[-3:] or [gist(probe.error)])
