"""Rules on whether the installed software fits the driver and the GPUs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from ortkit.catalog import codes
from ortkit.planning import queries
from ortkit.records.evidence import row, rows
from ortkit.records.facts import Facts
from ortkit.records.findings import Severity
from ortkit.records.libraries import Needs
from ortkit.records.machine import Gpu
from ortkit.records.problems import Action, Problem
from ortkit.util.text import listing
from ortkit.util.versions import numbers
from ortkit.vendors.nvidia import catalog
from ortkit.vendors.nvidia.planning import hardware
from ortkit.vendors.nvidia.planning.selection import select


def problems(facts: Facts) -> Iterator[Problem]:
    """Yields the first way in which the build or its cuDNN does not fit the driver or a GPU."""
    needs = queries.active_needs(facts)
    if needs:
        found = (found for rule in (_driver_too_old, _architecture, _cudnn_dropped_gpu) for found in rule(facts, needs))
        yield from islice(found, 1)


def _driver_too_old(facts: Facts, needs: Needs) -> Iterator[Problem]:
    driver, cuda = facts.driver, needs.cuda_major
    is_stub = driver is not None and driver.library is not None and driver.library.kind == "stub"
    overruled = not facts.assumed_driver and (is_stub or (facts.probe is not None and facts.probe.passed))
    if cuda is None or overruled or hardware.driver_supports(facts, cuda) is not False:
        return
    version, oldest = hardware.driver_version(facts), catalog.oldest_driver(cuda, facts.interpreter.system)
    source = (
        "assumed" if facts.assumed_driver else driver.library.path if driver and driver.library else "kernel module"
    )
    ceiling = driver.answer.cuda if driver and driver.answer and not facts.assumed_driver else None
    yield Problem(
        codes.DRIVER_TOO_OLD,
        f"{facts.label} uses CUDA {cuda}, which {f'driver {version}' if version else 'this driver'} is too old for.",
        [
            row(
                "driver", f"{version or 'version unknown'} ({source})" + (f", up to CUDA {ceiling}" if ceiling else "")
            ),
            *([row("needs", f"driver {oldest} or later; updating the driver also cures this")] if oldest else []),
        ],
        Action.REPAIR_PACKAGES,
    )


def _architecture(facts: Facts, needs: Needs) -> Iterator[Problem]:
    if unsupported := hardware.lacks_code_for(facts, needs.gpu_targets):
        yield Problem(
            codes.GPU_ARCH_UNSUPPORTED,
            f"{facts.label} has no code for {listing(gpu.label for gpu in unsupported)}.",
            [*rows("gpu", (gpu.label for gpu in hardware.gpus(facts))), row("has", " ".join(needs.gpu_targets))],
            Action.REPAIR_PACKAGES,
            _severity(facts, unsupported),
        )


def _cudnn_dropped_gpu(facts: Facts, needs: Needs) -> Iterator[Problem]:
    cudnn = select(needs, facts.copies).copy_of("cudnn")
    if cudnn is None:
        return
    old = [gpu for gpu in hardware.gpus(facts) if () < numbers(gpu.capability) < numbers(catalog.CUDNN_DROP_BELOW)]
    if facts.cudnn_targets and cudnn.reach != "off path":
        dropped = [gpu for gpu in hardware.lacks_code_for(facts, facts.cudnn_targets) if gpu in old]
        support = row("has", " ".join(facts.cudnn_targets))
    else:
        dropped = old if hardware.drops_old_gpus(cudnn.version) else []
        support = row(
            "needs", f"compute capability {catalog.CUDNN_DROP_BELOW}, from cuDNN {catalog.CUDNN_DROP_RELEASE}"
        )
    if dropped:
        yield Problem(
            codes.CUDNN_DROPPED_GPU,
            f"cuDNN {cudnn.version} no longer supports {listing(gpu.label for gpu in dropped)}.",
            [row("found", cudnn.path), support],
            severity=_severity(facts, dropped),
        )


def _severity(facts: Facts, affected: Sequence[Gpu]) -> Severity:
    """Returns `error` if the GPU that would be used is affected. Only the driver knows which one that is."""
    if facts.assumed_gpus:
        return "error"
    if facts.probe and facts.probe.passed:
        return "warning"
    listed = facts.driver.answer.gpus if facts.driver and facts.driver.answer else ()
    candidates = listed[facts.device_id : facts.device_id + 1] or hardware.gpus(facts)
    return "error" if all(gpu in affected for gpu in candidates) else "warning"
