"""Rules on a GPU that is sound but occupied: held by one process alone, or out of memory.

Neither is a fault of the environment or of the driver, and both pass when the other work ends.
"""

from __future__ import annotations

import re

from ortkit.catalog import devices
from ortkit.logs.scan import Clue, recognise
from ortkit.logs.signatures import GPU_BUSY
from ortkit.records.facts import Facts
from ortkit.records.findings import Finding
from ortkit.remedies import cli_lines
from ortkit.rules.evidence import Remedy, finding, row

WAIT_FOR_THE_GPU = Remedy(
    "Wait for that process, stop it, or use another GPU. To see which it is, and the GPU's compute mode, run:",
    "nvidia-smi",
)
FREE_SOME_MEMORY = Remedy("Free some of it, or use another GPU. To see what holds the memory, run:", "nvidia-smi")

_LIBRARY_FAILURE = re.compile(r"CU(BLAS|DNN\w*) failure")
_MEGABYTES_FOR_LIBRARIES = 512
"""With less than this free, cuBLAS and cuDNN can fail to start, with a status that names no cause."""


def of_probe(facts: Facts) -> Finding | None:
    """Return the finding for a probe that stopped because the GPU was occupied."""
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
            return finding("allocation-failed", "The GPU is out of memory.", evidence, FREE_SOME_MEMORY, "warning")
    return of_clue(facts, clue, evidence)


def of_clue(facts: Facts, clue: Clue, evidence: list[str]) -> Finding | None:
    """Return the finding for an error that says in so many words that the GPU is occupied."""
    if clue.signature == GPU_BUSY:
        remedy = WAIT_FOR_THE_GPU
    elif clue.code != "allocation-failed":
        return None
    elif devices.named(facts.provider).libraries:
        remedy = FREE_SOME_MEMORY
    else:
        remedy = Remedy("Stop what else uses its memory. To check again, run:", cli_lines.doctor(facts))
    return finding(clue.code, clue.message, evidence, remedy, "warning")


def may_be_for_want_of_memory(clue: Clue) -> bool:
    return clue.code == "gpu-call-failed" and _LIBRARY_FAILURE.search(clue.quote) is not None
