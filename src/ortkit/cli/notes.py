"""What `ortkit fix` adds after its report: what could still take the GPU away."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ortkit.collect.repairs import constraints_url, settings_path
from ortkit.fix import pip_settings, projects
from ortkit.fix.persistence import Fittings
from ortkit.planning.solver import solve
from ortkit.records.facts import Facts
from ortkit.records.plans import Plan, Request
from ortkit.remedies import cli_lines
from ortkit.vendors.nvidia import catalog

_NOTEBOOK_VARIABLES = ("JPY_PARENT_PID", "JPY_SESSION_NAME", "KAGGLE_KERNEL_RUN_TYPE", "DATABRICKS_RUNTIME_VERSION")


def on_lasting(facts: Facts, plan: Plan, fittings: Fittings) -> Iterator[str]:
    here = facts.interpreter
    if fittings.placeholder is None:
        return
    if fittings.settings is None:
        reason = f"{settings_path(here)} is not yours to change, or can't be read"
        yield from ("", f"Warning: `pip install -U onnxruntime` would bring the CPU wheel back, since {reason}.")
    for variable in pip_settings.overriding_variables() if fittings.settings else ():
        yield from (
            "",
            f"Warning: {variable} overrides the environment's own settings. To keep the CPU wheel out, run:",
        )
        yield from cli_lines.shown(
            facts, lambda there: [cli_lines.of(there).prepend("PIP_CONSTRAINT", constraints_url(here), " ")]
        )
    if project := projects.find(here):
        yield from () if project.has_the_advice else ("", *projects.advice(facts, project, plan, fittings))
    elif here.made_by_uv or any(found.installer == "uv" for found in facts.distributions):
        yield ""
        yield "Note: uv ignores pip's settings, so `uv pip install -U` can bring the CPU wheel back. Then fix again."


def on_a_sound_environment(facts: Facts) -> Iterator[str]:
    here = facts.interpreter
    hits = [lookup.hit for lookup in facts.lookups if lookup.hit and catalog.product_of(lookup.soname)]
    from_wheels = [hit for hit in hits if any(found.intact(hit.path) for found in facts.distributions)]
    if here.system == "linux" and any(hit.step == here.library_variable for hit in from_wheels):
        yield from ("", "Note: NVIDIA's wheels are found only through LD_LIBRARY_PATH. To need no variable, run:")
        yield f"  env -u LD_LIBRARY_PATH {cli_lines.fix(facts)}"
    if here.hooked and (plan := solve(facts, Request())).feasible and not plan.changes_packages:
        yield from on_lasting(facts, plan, Fittings(facts, plan))


def on_restarting(facts: Facts) -> Iterator[str]:
    if facts.host.colab or any(name in os.environ for name in _NOTEBOOK_VARIABLES):
        yield from ("", "Restart the notebook's kernel now: it still holds the old packages.")
