"""The one plan that answers all of a diagnosis."""

from __future__ import annotations

from typing import NamedTuple

from ortkit.planning import candidates, python_dependencies, queries
from ortkit.planning.candidates import Candidate
from ortkit.planning.relax import ways_out
from ortkit.planning.solver import solve
from ortkit.records.facts import Facts
from ortkit.records.findings import Report
from ortkit.records.plans import Plan, Request, Wheel
from ortkit.rules import judge
from ortkit.rules.evidence import Repairable
from ortkit.vendors.nvidia import catalog


class Prescription(NamedTuple):
    report: Report
    plan: Plan
    is_needed: bool
    """False if no change to packages would cure anything."""


def prescribe(facts: Facts, request: Request) -> Prescription:
    report = judge(facts)
    asked = [finding.request for finding in report.findings if isinstance(finding, Repairable)]
    request = request._replace(
        reinstall=tuple(name for each in asked for name in each.reinstall),
        exclude=tuple(version for each in asked for version in each.exclude),
    )
    plan, current = plan_for(facts, request), candidates.installed(facts)
    works = report.verdict != "broken" and not (request.portable or request.cuda or request.cudnn)
    # What works is left alone, whatever the catalogue makes of it, unless a warning can be cured.
    if current and works and not (asked and plan.feasible):
        return Prescription(report, _as_it_is(facts, current), False)
    others = [found for found in report.findings if found.severity == "error" and not isinstance(found, Repairable)]
    beyond = tuple(f"No wheel cures this: {finding.message} [{finding.code}]" for finding in others)
    return Prescription(report, plan._replace(reasons=(*plan.reasons, *beyond)), bool(asked))


def plan_for(facts: Facts, request: Request) -> Plan:
    """The solver's plan or, if there is none, first what to relax."""
    plan = solve(facts, request)
    if plan.feasible:
        return plan
    ways = [str(way) for way in ways_out(facts, request)]
    return plan._replace(reasons=(*(ways or [_dead_end(facts)]), *plan.reasons))


def _as_it_is(facts: Facts, current: Candidate) -> Plan:
    used = [lookup.path for lookup in facts.lookups if lookup.path and catalog.product_of(lookup.soname)]
    wheels = [Wheel(found.name, found.version) for found in facts.distributions if any(map(found.intact, used))]
    return Plan(
        queries.install_location(facts),
        current.wheel,
        current.needs,
        keep=(current.wheel, *python_dependencies.kept(facts, current), *wheels),
        reasons=(f"{current.wheel.label} stays: the doctor finds no error in this environment.",),
    )


def _dead_end(facts: Facts) -> str:
    here = facts.interpreter
    if facts.host.jetson:
        return "Jetson has builds of its own, one for each JetPack; the published wheels are not for it."
    if not candidates.for_this_platform(facts):
        libc = " without glibc" if here.system == "linux" and not here.glibc else ""
        return f"onnxruntime-gpu has no wheel for {here.platform}{libc}."
    return "No released wheel supports this hardware. --format source shows how to build one."
