"""Pure rules from `Facts` to a `Report`."""

from __future__ import annotations

from dataclasses import replace

from ortkit.records.facts import Facts
from ortkit.records.findings import Finding, Report, Verdict
from ortkit.remedies import cli_lines
from ortkit.rules import packages, probe, scripts
from ortkit.vendors.nvidia.rules import driver, gpus, libraries


def judge(facts: Facts) -> Report:
    report = _judge(facts)
    if facts.interpreter.system != "windows":
        return report
    pairs = zip(report.findings, _judge(cli_lines.in_cmd(facts)).findings)
    both = (ours if ours.remedy == cmd.remedy else replace(ours, remedy_for_cmd=cmd.remedy) for ours, cmd in pairs)
    return replace(report, findings=tuple(both))


def _judge(facts: Facts) -> Report:
    """Each group of rules names at most one cause, so that consequences never stand beside it."""
    environment = [
        *scripts.findings(facts),
        *packages.findings(facts),
        *libraries.findings(facts),
        *gpus.findings(facts),
    ]
    machine = list(driver.findings(facts))
    blockers = [] if facts.assumes_hardware else [finding for finding in machine if finding.severity == "warning"]
    errors = [finding for finding in (*environment, *machine) if finding.severity == "error"]
    if not errors:
        errors = list(probe.findings(facts, machine_is_at_fault=bool(blockers) or facts.assumes_hardware))
        if errors and errors[0].severity != "error":
            errors, blockers = [], errors
    else:
        errors[0] = errors[0] if errors[0].code == "api-missing" else _with_symptom(errors[0], facts)
    notes = [finding for finding in (*machine, *environment) if finding not in blockers and finding.severity != "error"]
    notes.sort(key=lambda finding: finding.severity == "info")

    proven = facts.probe is not None and facts.probe.passed and not facts.assumes_hardware
    verdict: Verdict = "broken" if errors else "no-gpu" if blockers else "proven" if proven else "ready"
    return Report(verdict, (*errors, *blockers, *notes), facts.interpreter.executable, facts.provider)


def _with_symptom(cause: Finding, facts: Facts) -> Finding:
    """What the probe met is a consequence, and so evidence, unless it only found the GPU absent."""
    symptom = probe.symptom(facts)
    return replace(cause, evidence=(*cause.evidence, symptom)) if symptom else cause
