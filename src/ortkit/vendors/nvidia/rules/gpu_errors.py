"""Rules on the errors of a GPU that is occupied, or that can't run the build's kernels.

An occupied GPU is held by one process alone, or is out of memory. Neither is a fault of the environment or of the
driver, and both pass when the other work ends.
"""

from __future__ import annotations

import re

from ortkit.catalog import codes
from ortkit.logs.scan import LogMatch, recognise
from ortkit.planning import queries
from ortkit.records.evidence import row, rows
from ortkit.records.facts import Facts
from ortkit.records.problems import Action, Problem
from ortkit.vendors.nvidia.logs.signatures import GPU_BUSY
from ortkit.vendors.nvidia.planning import hardware

_CALLS_AT_START_UP = re.compile(r"expr=(cudaSetDevice|cudaDeviceSynchronize|cudaMemGetInfo|cu\w+Create(WithFlags)?\()")
_MEGABYTES_FOR_LIBRARIES = 512
"""With less than this free, cuBLAS and cuDNN can fail to start, with a status that names no cause."""


def is_from_start_up(error: str) -> bool:
    """Tells whether an error names one of the calls with which the provider starts."""
    return _CALLS_AT_START_UP.search(error) is not None


def occupied_in_probe(facts: Facts) -> Problem | None:
    """Returns the problem for a probe that stopped because the GPU was occupied."""
    probe = facts.probe
    if probe is None or probe.stage not in ("session", "run") or probe.ending == "hung":
        return None
    match, free = recognise(probe.output), probe.free_megabytes
    if match is None:
        return None
    evidence = [row("probe", match.quote)]
    if free is not None:
        evidence.append(row("free", f"{free:,} MiB of the GPU's memory"))
        if free < _MEGABYTES_FOR_LIBRARIES and match.may_be_for_want_of_memory:
            return Problem(codes.ALLOCATION_FAILED, "The GPU is out of memory.", evidence)
    return occupied(match, evidence)


def occupied(match: LogMatch, evidence: list[str]) -> Problem | None:
    """Returns the problem for an error that says in so many words that the GPU is occupied."""
    if match.signature == GPU_BUSY:
        return Problem(codes.CUDA_INIT_FAILED, match.message, evidence, Action.WAIT_FOR_GPU)
    if match.kind is codes.ALLOCATION_FAILED:
        return Problem(codes.ALLOCATION_FAILED, match.message, evidence)
    return None


def stopped_probe(facts: Facts) -> Problem | None:
    """Returns the problem of a probe that loaded everything, and met an occupied GPU or one that it has no code for."""
    if problem := occupied_in_probe(facts):
        return problem
    match = recognise(facts.probe.output) if facts.probe and facts.probe.stage == "run" else None
    return failed_launch(facts, match, [row("probe", match.quote)]) if match else None


def failed_launch(facts: Facts, match: LogMatch, evidence: list[str]) -> Problem | None:
    """Returns the problem behind an operator's error that says that the GPU can't run this build's kernels."""
    kind = match.kind
    if not kind.stops_kernels:
        return None
    needs, driver = queries.active_needs(facts), hardware.driver_version(facts)
    evidence = [*evidence, *rows("gpu", (gpu.label for gpu in hardware.gpus(facts)))]
    if kind is codes.DRIVER_TOO_OLD:
        subject = f"Driver {driver}" if driver else "The driver"
        return Problem(kind, f"{subject} is too old for the GPU code of {facts.label}.", evidence)
    if needs and needs.gpu_targets:
        evidence.append(row("has", " ".join(needs.gpu_targets)))
    return Problem(kind, f"{facts.label} has no code that this GPU can run.", evidence)
