"""Rules on what keeps the CPU wheel out, and on a repair that was cut short."""

from __future__ import annotations

from collections.abc import Iterator

from ortkit.planning import pins
from ortkit.records.facts import Facts
from ortkit.records.findings import Finding
from ortkit.remedies import cli_lines
from ortkit.remedies.packages import guard
from ortkit.rules.evidence import Remedy, finding, row
from ortkit.util.text import listing


def unfinished_fix(facts: Facts) -> Iterator[Finding]:
    if facts.unfinished_repair:
        yield finding(
            "unfinished-fix",
            "A run of `ortkit fix` was cut short while it moved files.",
            [row("saved", f"the files that it took away are in {facts.unfinished_repair}")],
            Remedy("To take it back and repair anew, run:", cli_lines.fix(facts)),
        )


def cpu_wheel_required(facts: Facts) -> Iterator[Finding]:
    users, active = _cpu_wheel_users(facts), facts.active_flavour
    if users and active and active.installer != "conda" and not facts.distribution("onnxruntime"):
        yield finding(
            "cpu-wheel-required",
            f"Installing or updating {listing(users)} would write the CPU wheel over {active.name}.",
            cpu_wheel_rows(facts),
            guard(facts),
            "info",
        )


def stale_guard(facts: Facts) -> Iterator[Finding]:
    active = facts.active_flavour
    placeholder = next((found for found in facts.distributions if found.is_placeholder), None)
    if facts.stale_constraint:
        message = "pip's settings name a constraints file that is not this environment's, so `pip install` can fail."
        evidence = [row("names", facts.stale_constraint), row("note", "moving or copying an environment does this")]
        yield finding("stale-guard", message, evidence, guard(facts), "warning")
    elif active and placeholder and placeholder.requires != (f"{active.name}=={active.version}",):
        message = f"The empty wheel that keeps the CPU wheel out was made for another build than {active.label}."
        evidence = [row("found", f"{placeholder.label}, which requires {listing(placeholder.requires)}")]
        yield finding("stale-guard", message, evidence, guard(facts), "info")


def cpu_wheel_rows(facts: Facts) -> Iterator[str]:
    is_guarded = any(distribution.is_placeholder for distribution in facts.distributions)
    if not is_guarded and (users := _cpu_wheel_users(facts)):
        yield row("beware", f"the CPU wheel is required by {listing(users)}, and comes back with each update of that")


def _cpu_wheel_users(facts: Facts) -> list[str]:
    return [claim.holder.label for claim in pins.claims(facts, "onnxruntime")]
