"""Rules on what a script takes from `onnxruntime`."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ortkit.catalog import api, codes
from ortkit.catalog.api import Lifetime
from ortkit.catalog.providers import device_named
from ortkit.planning import queries
from ortkit.records import steps
from ortkit.records.evidence import row, rows
from ortkit.records.facts import Facts
from ortkit.records.problems import ChangeRelease, Intent, Problem, Remedy
from ortkit.util.text import listing
from ortkit.vendors.nvidia.releases import releases


def problems(facts: Facts) -> Iterator[Problem]:
    """Yields the names that the script uses and the build lacks, and its sessions that name no provider."""
    yield from _missing_names(facts)
    is_gpu_build = queries.offers_provider(facts) and facts.provider != "cpu"
    if facts.bare_sessions and is_gpu_build:
        yield Problem(
            codes.PROVIDERS_NOT_SPECIFIED,
            f"A session is made with no `providers`, so {facts.label} would run it on the CPU, or raise.",
            rows("at", facts.bare_sessions),
            Remedy(
                f"Pass providers=['{device_named(facts.provider).provider}'], or use ortkit.Session. Then run:",
                steps.doctor(facts, facts.script or ""),
            ),
        )


def _missing_names(facts: Facts) -> Iterator[Problem]:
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
        *(row("or", way) for name in names for way in api.other_ways(name, version)),
    ]
    short = listing(name.rpartition(".")[2] for name in names[:3]) + (", and more" if names[3:] else "")
    message = f"The script uses {short}, which {facts.label} does not have."
    yield Problem(codes.API_MISSING, message, evidence, _another_release(facts, known.values()))


def _another_release(facts: Facts, lifetimes: Collection[Lifetime]) -> Intent:
    if not lifetimes:
        advice = "Check the spelling: the name may also be newer than any release. To check again, run:"
        return Remedy(advice, steps.doctor(facts, facts.script or ""))
    versions = dict.fromkeys(release.version for release in releases())
    return ChangeRelease(tuple(version for version in versions if not all(span.covers(version) for span in lifetimes)))
