"""Rules on the `onnxruntime` package: whether it is there, whole, of the right flavour, and able to load."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ortkit.planning import queries
from ortkit.records.facts import Facts
from ortkit.records.findings import Finding
from ortkit.rules import compatibility, fix_state, installation, windows

# From cause to consequence: the first error ends the search.
_RULES = (
    fix_state.unfinished_fix,
    installation.shadowed_module,
    compatibility.no_wheel_for_platform,
    installation.not_installed,
    installation.double_install,
    compatibility.wrong_platform_build,
    installation.damaged_install,
    installation.damaged_plugin,
    installation.hidden_flavour,
    installation.provider_not_offered,
    windows.import_dll_failed,
    compatibility.numpy_problem,
    compatibility.system_library_problem,
    compatibility.executable_stack,
    fix_state.cpu_wheel_required,
    fix_state.stale_guard,
)


def findings(facts: Facts) -> Iterator[Finding]:
    probe = facts.probe
    works = bool(probe and (probe.passed or (probe.provider_loaded and probe.ending == "finished")))
    for rule in _RULES:
        for found in rule(facts):
            if found.severity == "error" and not (works and queries.offers_provider(facts)):
                yield found
                return
            yield replace(found, severity="warning") if found.severity == "error" else found
