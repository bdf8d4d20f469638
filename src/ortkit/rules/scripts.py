"""Rules on what a script takes from `onnxruntime`."""

from __future__ import annotations

from collections.abc import Iterator

from ortkit.catalog import api, devices
from ortkit.catalog.api import Lifetime
from ortkit.catalog.releases import releases
from ortkit.planning import candidates, queries
from ortkit.planning.solver import solve
from ortkit.records.facts import Facts
from ortkit.records.findings import Finding
from ortkit.records.plans import Plan, Request, Wheel
from ortkit.remedies import cli_lines, commands
from ortkit.rules.evidence import Remedy, finding, row, rows
from ortkit.util.text import listing

_IN_COMPAT = tuple(
    f"onnxruntime.transformers.io_binding_helper.{name}" for name in ("GpuBindingManager", "GpuBinding", "CudaSession")
)


def findings(facts: Facts) -> Iterator[Finding]:
    yield from _missing_names(facts)
    is_gpu_build = queries.offers_provider(facts) and facts.provider != "cpu"
    if facts.bare_sessions and is_gpu_build:
        yield finding(
            "providers-not-specified",
            f"A session is made with no `providers`, so {facts.label} would run it on the CPU, or raise.",
            rows("at", facts.bare_sessions),
            Remedy(
                f"Pass providers=['{devices.named(facts.provider).providers[0]}'], or use ortkit.Session. Then run:",
                cli_lines.doctor(facts, facts.script or ""),
            ),
            "warning",
        )


def other_ways(dotted: str, version: str | None) -> Iterator[str]:
    if dotted in _IN_COMPAT:
        yield f"change the import to `from ortkit.compat import {dotted.rpartition('.')[2]}`, for any release"
    tag = f"`git checkout v{version.partition('+')[0]}`" if version else "check out the tag of your release"
    yield f"if the script is from ONNX Runtime's repository, {tag} there"


def any_release_with(lifetime: Lifetime) -> Remedy:
    bounds = ",".join(f"{operator}{release}" for operator, release in zip((">=", "<"), lifetime) if release)
    advice = (
        "To see whether a release that has it fits the machine, run `ortkit doctor SCRIPT`. To just install one, run:"
    )
    return Remedy(advice, f'pip install "onnxruntime-gpu{bounds}"')


def _missing_names(facts: Facts) -> Iterator[Finding]:
    names = list(dict.fromkeys(use.name for use in facts.missing_names))
    if not names or facts.build is None:
        return
    version = facts.build.version
    lifetimes = {name: api.lifetime_of(name) for name in names}
    # A name that this release should have is lost to damage, or to a flavour that leaves it out.
    known = {name: span for name, span in lifetimes.items() if span and not span.covers(version or "")}
    evidence = [
        *rows("uses", (f"{use.name}, at {use.place}" for use in facts.missing_names)),
        *rows("was", (f"{span}: {name.rpartition('.')[2]}" for name, span in known.items())),
        *rows(
            "unknown", (f"no release is known to have added or removed {name}" for name in names if name not in known)
        ),
        *(row("or", way) for name in names for way in other_ways(name, version)),
    ]
    short = listing(name.rpartition(".")[2] for name in names[:3]) + (", and more" if names[3:] else "")
    message = f"The script uses {short}, which {facts.label} does not have."
    yield finding("api-missing", message, evidence, _another_release(facts, list(known.values())))


def _another_release(facts: Facts, lifetimes: list[Lifetime]) -> Remedy:
    again = cli_lines.doctor(facts, facts.script or "")
    if not lifetimes:
        return Remedy("Check the spelling: the name may also be newer than any release. To check again, run:", again)
    versions = list(dict.fromkeys(release.version for release in releases()))
    lacking = [version for version in versions if not all(span.covers(version) for span in lifetimes)]
    active = facts.active_flavour
    if active and active.name != candidates.GPU_WHEEL and not devices.named(facts.provider).libraries:
        having = [
            v for v in versions if v not in lacking and any(r.version == v for r in candidates.for_this_python(facts))
        ]
        wheel = Wheel(active.name, having[0]) if having else None
        plan = Plan(active.location, wheel, install=(wheel,) if wheel else ())
    else:
        plan = solve(facts, Request(exclude=(*lacking, (facts.build and facts.build.version) or "")))
    if plan.runtime is None:
        return Remedy("No release that has it can work here, so take another of the ways above. Then run:", again)
    # What keeps the CPU wheel out, and has the libraries found, is for `fix` to set up.
    steps = commands.commands(facts, plan._replace(folders=()))
    steps += [cli_lines.fix(facts)] if plan.libraries else []
    return Remedy(
        f"To move to {plan.runtime.label}, which has it and fits here, run:", cli_lines.of(facts).chain(steps)
    )
