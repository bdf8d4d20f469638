"""Rules on what keeps the CPU wheel out, and on a repair that was cut short."""

from __future__ import annotations

from collections.abc import Iterator

from ortkit.catalog import codes
from ortkit.planning import pins
from ortkit.records import steps
from ortkit.records.evidence import row
from ortkit.records.facts import Facts
from ortkit.records.problems import Problem, Remedy
from ortkit.util.text import listing


def unfinished_fix(facts: Facts) -> Iterator[Problem]:
    if facts.unfinished_repair:
        yield Problem(
            codes.UNFINISHED_FIX,
            "A run of `ortkit fix` was cut short while it moved files.",
            [row("saved", f"the files that it took away are in {facts.unfinished_repair}")],
            Remedy("To take it back and repair anew, run:", steps.fix(facts)),
        )


def cpu_wheel_required(facts: Facts) -> Iterator[Problem]:
    users, active = _cpu_wheel_users(facts), facts.active_flavour
    if users and active and active.installer != "conda" and not facts.distribution("onnxruntime"):
        yield Problem(
            codes.CPU_WHEEL_REQUIRED,
            f"Installing or updating {listing(users)} would write the CPU wheel over {active.name}.",
            cpu_wheel_rows(facts),
        )


def stale_guard(facts: Facts) -> Iterator[Problem]:
    active = facts.active_flavour
    placeholder = next((found for found in facts.distributions if found.is_placeholder), None)
    if facts.stale_constraint:
        message = "pip's settings name a constraints file that is not this environment's, so `pip install` can fail."
        evidence = [row("names", facts.stale_constraint), row("note", "moving or copying an environment does this")]
        yield Problem(codes.STALE_GUARD, message, evidence)
    elif active and placeholder and placeholder.requires != (f"{active.name}=={active.version}",):
        message = f"The empty wheel that keeps the CPU wheel out was made for another build than {active.label}."
        evidence = [row("found", f"{placeholder.label}, which requires {listing(placeholder.requires)}")]
        yield Problem(codes.STALE_GUARD, message, evidence, severity="info")


RULES = (cpu_wheel_required, stale_guard)


def cpu_wheel_rows(facts: Facts) -> Iterator[str]:
    is_guarded = any(distribution.is_placeholder for distribution in facts.distributions)
    if not is_guarded and (users := _cpu_wheel_users(facts)):
        yield row("beware", f"the CPU wheel is required by {listing(users)}, and comes back with each update of that")


def _cpu_wheel_users(facts: Facts) -> list[str]:
    return [claim.dependent.label for claim in pins.requirements_of(facts, "onnxruntime")]
