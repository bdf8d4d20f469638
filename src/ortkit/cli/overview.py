"""Renders the facts behind a report, in a few lines or in full."""

from __future__ import annotations

from collections.abc import Iterator

from ortkit.planning import queries
from ortkit.records.evidence import row
from ortkit.records.facts import Facts
from ortkit.util.paths import name_of
from ortkit.util.text import listing
from ortkit.vendors.nvidia import catalog
from ortkit.vendors.nvidia.planning import hardware
from ortkit.vendors.nvidia.planning.selection import select


def summary(facts: Facts) -> list[str]:
    """Returns a line each for the interpreter, which comes first, the runtime, the driver and the GPUs."""
    here, needs = facts.interpreter, queries.active_needs(facts)
    lines = [row("python", f"{here.executable} ({here.version})")]
    if facts.build:
        cudnn = select(needs, facts.copies).copy_of("cudnn") if needs else None
        versions = {"CUDA": needs.cuda_major if needs else None, "cuDNN": cudnn.version if cudnn else None}
        parts = [f"{name} {version}" for name, version in versions.items() if version]
        lines.append(row("runtime", ", ".join([facts.label, *parts, *(facts.probe.plugins if facts.probe else ())])))
    if facts.driver and (version := hardware.driver_version(facts)):
        lines.append(row("driver", version + (" (assumed)" if facts.assumed_driver else "")))
    if facts.driver and (cards := hardware.gpus(facts)):
        lines.append(row("gpu", listing(card.label for card in cards) + (" (assumed)" if facts.assumed_gpus else "")))
    return lines


def details(facts: Facts) -> Iterator[str]:
    for title, lines in (
        ("System", _system(facts)),
        ("Packages", _packages(facts)),
        ("Libraries, in the loader's order", _lookups(facts)),
        ("Copies that the loader does not take", _other_copies(facts)),
        ("Probe", _probe(facts)),
    ):
        if body := [f"  {line}" for line in lines]:
            yield from ("", title, *body)


def _system(facts: Facts) -> Iterator[str]:
    here, host = facts.interpreter, facts.host
    kinds = [
        host.distribution,
        here.glibc and f"glibc {here.glibc}",
        host.container,
        host.wsl and "WSL",
        host.colab and "Colab",
        here.from_store and "Microsoft Store",
        here.path_file and "embedded",
    ]
    yield ", ".join(kind for kind in (here.platform, *kinds) if kind)
    for name, value in ((here.library_variable, here.library_path), ("CUDA_VISIBLE_DEVICES", host.visible_devices)):
        yield f"{name} is not set" if value is None else f"{name}={value}"


def _packages(facts: Facts) -> Iterator[str]:
    for found in facts.distributions:
        damage = f", {len(found.damage)} file(s) not as installed" if found.damage else ""
        yield f"{found.label} in {found.location} ({found.installer or 'installer unknown'}{damage})"
    if module := facts.interpreter.module("onnxruntime"):
        yield f"`import onnxruntime` finds {module.path}"
    if (needs := queries.active_needs(facts)) and needs.gpu_targets:
        yield f"Its GPU code: {' '.join(needs.gpu_targets)}"


def _lookups(facts: Facts) -> Iterator[str]:
    lookups = {lookup.soname: lookup for lookup in (*facts.lookups, *([facts.driver.lookup] if facts.driver else []))}
    for lookup in lookups.values():
        if lookup.path and not catalog.product_of(lookup.soname) and not catalog.is_driver(lookup.soname):
            yield f"{lookup.soname}: {lookup.path}"
            continue
        when = "" if lookup.stage in ("import", "load") else ", on first use"
        yield f"{lookup.soname}, for {name_of(lookup.needed_by)}{when}"
        for attempt in lookup.attempts:
            yield f"    {attempt.step:<15}  {attempt.path}: {attempt.detail or attempt.outcome}"


def _other_copies(facts: Facts) -> Iterator[str]:
    for copy in facts.copies:
        if copy.reach == "off path":
            yield f"{copy.path} ({', '.join(filter(None, [copy.origin, copy.version, copy.problem]))})"
    if facts.driver:
        for library in facts.driver.others:
            yield f"{library.path} ({', '.join(filter(None, [library.kind, library.version]))})"


def _probe(facts: Facts) -> Iterator[str]:
    if probe := facts.probe:
        from ortkit.logs.text import gist  # slow to import, and only needed here

        yield "passed" if probe.passed else f"stopped at {probe.stage}: {gist(probe.error)}"
        yield from filter(None, map(gist, probe.log.splitlines()[-10:]))
