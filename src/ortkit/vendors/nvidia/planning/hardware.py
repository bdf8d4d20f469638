"""Tells from the facts which NVIDIA GPUs and driver a machine has, and what they support."""

from __future__ import annotations

from ortkit.records.facts import Facts
from ortkit.records.machine import Driver, Gpu
from ortkit.util.versions import major, numbers
from ortkit.vendors.nvidia import catalog


def gpus(facts: Facts) -> tuple[Gpu, ...]:
    answer = facts.driver.answer if facts.driver else None
    named = tuple(Gpu(name, catalog.capability_of(name)) for name in facts.host.kernel_gpus)
    return facts.assumed_gpus or (answer.gpus if answer else ()) or named


def driver_version(facts: Facts) -> str | None:
    """Returns the driver's version. The library's comes first, as a compat library lifts the kernel module's limit."""
    driver = _real_driver(facts)
    library = driver.library if driver else None
    return facts.assumed_driver or (library.version if library else None) or facts.host.kernel_driver


def driver_supports(facts: Facts, cuda_major: int | None) -> bool | None:
    if cuda_major is None:
        return None
    driver = _real_driver(facts)
    if not facts.assumed_driver and driver and driver.answer and (ceiling := major(driver.answer.cuda)):
        return ceiling >= cuda_major
    version = driver_version(facts)
    return catalog.driver_supports(version, cuda_major, facts.interpreter.system) if version else None


def _real_driver(facts: Facts) -> Driver | None:
    """Returns the driver unless it is a stub, which says nothing of the one that will take its place."""
    driver = facts.driver
    return None if driver and driver.library and driver.library.kind == "stub" else driver


def lacks_code_for(facts: Facts, targets: tuple[str, ...]) -> list[Gpu]:
    """Returns the GPUs that are known not to run code for these targets."""
    return [gpu for gpu in gpus(facts) if targets and gpu.capability and not catalog.runs_on(targets, gpu.capability)]


def has_old_gpu(facts: Facts) -> bool:
    """Tells whether one of the GPUs is of those that CUDA 13 and recent cuDNN have dropped."""
    oldest = numbers(catalog.CUDNN_DROP_BELOW)
    return any(gpu.capability and numbers(gpu.capability) < oldest for gpu in gpus(facts))


def drops_old_gpus(cudnn_version: str | None) -> bool:
    return numbers(cudnn_version) >= numbers(catalog.CUDNN_DROP_RELEASE)
