"""Rules on a GPU that is sound but occupied: held by one process alone, or out of memory.

Neither is a fault of the environment or of the driver, and both pass when the other work ends.
"""

from __future__ import annotations

import re

from ortkit.catalog import codes
from ortkit.logs.scan import Clue, recognise
from ortkit.logs.signatures import GPU_BUSY
from ortkit.records.evidence import row
from ortkit.records.facts import Facts
from ortkit.records.problems import Action, Problem

_LIBRARY_FAILURE = re.compile(r"CU(BLAS|DNN\w*) failure")
_MEGABYTES_FOR_LIBRARIES = 512
"""With less than this free, cuBLAS and cuDNN can fail to start, with a status that names no cause."""


def of_probe(facts: Facts) -> Problem | None:
    """Returns the problem for a probe that stopped because the GPU was occupied."""
    probe = facts.probe
    if probe is None or probe.stage not in ("session", "run") or probe.ending == "hung":
        return None
    clue, free = recognise(probe.output), probe.free_megabytes
    if clue is None:
        return None
    evidence = [row("probe", clue.quote)]
    if free is not None:
        evidence.append(row("free", f"{free:,} MiB of the GPU's memory"))
        if free < _MEGABYTES_FOR_LIBRARIES and may_be_for_want_of_memory(clue):
            return Problem(codes.ALLOCATION_FAILED, "The GPU is out of memory.", evidence)
    return of_error(clue, evidence)


def of_error(clue: Clue, evidence: list[str]) -> Problem | None:
    """Returns the problem for an error that says in so many words that the GPU is occupied."""
    if clue.signature == GPU_BUSY:
        return Problem(codes.CUDA_INIT_FAILED, clue.message, evidence, Action.WAIT_FOR_GPU)
    if clue.code == codes.ALLOCATION_FAILED.code:
        return Problem(codes.ALLOCATION_FAILED, clue.message, evidence)
    return None


def may_be_for_want_of_memory(clue: Clue) -> bool:
    return clue.code == codes.GPU_CALL_FAILED.code and _LIBRARY_FAILURE.search(clue.quote) is not None
