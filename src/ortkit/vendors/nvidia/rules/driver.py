"""Rules on whether the machine has a usable driver and GPU.

Its faults are warnings, which make the verdict `no-gpu`. Errors are those that the environment causes.
"""

from __future__ import annotations

from collections.abc import Iterator

from ortkit.logs.signatures import DRIVER_STATES
from ortkit.records.facts import Facts
from ortkit.records.findings import Finding
from ortkit.records.machine import Driver
from ortkit.remedies import cli_lines
from ortkit.remedies.shells import POSIX
from ortkit.rules.evidence import Remedy, finding, row, rows
from ortkit.util.paths import folder_of
from ortkit.util.versions import numbers
from ortkit.vendors.nvidia.rules import hosts, occupancy

_SEARCHED = {"linux": "LD_LIBRARY_PATH, ld.so.cache and the default folders", "windows": "the system folders and PATH"}
_STUB, _NO_DEVICE, _MISMATCHES = 34, 100, (803, 804)
_WHILE_OCCUPIED = {2: occupancy.FREE_SOME_MEMORY, 46: occupancy.WAIT_FOR_THE_GPU}


def findings(facts: Facts) -> Iterator[Finding]:
    if facts.driver and not (facts.probe and facts.probe.passed):
        rules = (_stub,) if facts.assumes_hardware else _RULES
        yield from filter(None, [next((found for rule in rules for found in rule(facts, facts.driver)), None)])


def _absent(facts: Facts, driver: Driver) -> Iterator[Finding]:
    unloadable = driver.answer.error if driver.answer and driver.answer.ending == "finished" else ""
    if driver.library and not (driver.answer and driver.answer.status is None and unloadable):
        return
    real = [library for library in driver.others if library.kind == "driver"]
    damaged = driver.lookup.hit
    evidence = [
        row("file", f"{damaged.path}: {damaged.detail or unloadable}")
        if damaged
        else row("tried", f"{_SEARCHED[facts.interpreter.system]}, for {driver.lookup.soname}"),
        *rows("found", (library.path for library in real)),
        *hosts.evidence(facts),
    ]
    if real:
        remedy = Remedy(
            "To put it on this shell's path, run:", cli_lines.put_first_on_path(facts, [folder_of(real[0].path)])
        )
        yield finding("libs-not-on-path", "The NVIDIA driver is installed, but the loader misses it.", evidence, remedy)
    else:
        problem = "can't be loaded" if damaged else "was not found"
        message = f"The NVIDIA driver {problem}{hosts.reason(facts)}."
        yield finding("no-driver", message, evidence, hosts.get_a_gpu(facts), "warning")


def _stub(facts: Facts, driver: Driver) -> Iterator[Finding]:
    library = driver.library
    if library is None or not (library.kind == "stub" or _status(driver) == _STUB):
        return
    real = [other for other in driver.others if other.kind != "stub"]
    yield finding(
        "driver-is-stub",
        "The loader finds the toolkit's stub of the driver, which is only for linking.",
        [_found(driver), *rows("hides", (other.path for other in real)), *hosts.evidence(facts)],
        _sideline(facts, driver),
        "error" if real else "warning",
    )


def _no_answer(facts: Facts, driver: Driver) -> Iterator[Finding]:
    if driver.answer and driver.answer.ending != "finished":
        yield finding(
            f"probe-{driver.answer.ending}",
            f"A process that called the NVIDIA driver {driver.answer.error}.",
            [_found(driver), *hosts.evidence(facts)],
            hosts.reset_driver(facts),
        )


def _mismatch(facts: Facts, driver: Driver) -> Iterator[Finding]:
    library, kernel = driver.library, facts.host.kernel_driver
    if library is None:
        return
    # A compat library may be newer than the kernel module. Any other must be of the very same release.
    differs = bool(kernel and library.version and library.version != kernel)
    certain = differs and (library.kind != "compat" or numbers(library.version) < numbers(kernel))
    if _status(driver) in _MISMATCHES or (certain and driver.answer is None):
        hidden = [other for other in driver.others if other.kind == "driver" and other.version in (kernel, None)]
        is_stray = library.kind == "compat" or bool(hidden) or bool(driver.reached_from)
        reboot = Remedy("The driver was updated while the old one is still running. To load it, run:", "sudo reboot")
        yield finding(
            "driver-compat-mismatch",
            "The driver library does not fit the kernel's driver, or this GPU does not allow a newer one.",
            [
                _found(driver),
                *_answer(driver),
                *rows("hides", (other.path for other in hidden)),
                *hosts.evidence(facts),
            ],
            _sideline(facts, driver) if is_stray or facts.interpreter.system == "windows" else reboot,
            "error" if hidden else "warning",
        )


def _no_device(facts: Facts, driver: Driver) -> Iterator[Finding]:
    answer, host = driver.answer, facts.host
    count = len(answer.gpus) if answer and answer.status == 0 and not answer.error else None
    evidence = [_found(driver), *_answer(driver), *hosts.evidence(facts)]
    if count and facts.device_id >= count:
        message = f"GPU {facts.device_id} was asked for, but only {count} can be seen, counted from 0."
        yield finding("no-device", message, evidence, Remedy("To list the GPUs, run:", "nvidia-smi -L"), "warning")
    elif _status(driver) == _NO_DEVICE or count == 0 or (answer is None and host.hides_gpus):
        if host.hides_gpus or (host.visible_devices and host.device_nodes):
            message, remedy = (
                "CUDA_VISIBLE_DEVICES hides every GPU.",
                Remedy("To undo that, run:", cli_lines.of(facts).assign("CUDA_VISIBLE_DEVICES", "")),
            )
        else:
            message, remedy = (
                f"The driver library loads, but finds no GPU{hosts.reason(facts)}.",
                hosts.get_a_gpu(facts),
            )
        yield finding("no-device", message, evidence, remedy, "warning")


def _other_failure(facts: Facts, driver: Driver) -> Iterator[Finding]:
    if status := _status(driver):
        code, message = DRIVER_STATES.get(status, ("cuda-init-failed", "The driver fails to start."))
        evidence = [_found(driver), *_answer(driver), *hosts.evidence(facts)]
        remedy = _WHILE_OCCUPIED.get(status) or hosts.remedy_for(code, facts)
        yield finding(code, message, evidence, remedy, "warning")


_RULES = (_absent, _stub, _no_answer, _mismatch, _no_device, _other_failure)


def _sideline(facts: Facts, driver: Driver) -> Remedy:
    path = driver.library.path if driver.library else ""
    if facts.interpreter.system == "windows":
        return hosts.install_driver(facts)
    if "libcuda" in (facts.interpreter.ld_preload or ""):
        return Remedy("LD_PRELOAD loads it. To stop that, run:", "unset LD_PRELOAD")
    if driver.reached_from:
        folders = (*driver.reached_from, folder_of(path))
        return Remedy("To take its folder off this shell's path, run:", cli_lines.take_off_path(facts, *folders))
    # ldconfig finds a library by its content, so the real file must get a name that it passes over.
    moved = f'"$(readlink -f {POSIX.quote(path)})" {POSIX.quote(folder_of(path) + "/disabled-libcuda")}'
    sudo = hosts.sudo(facts)
    return Remedy("To set that library aside, run:", f"{sudo}mv {moved} && {sudo}ldconfig")


def _status(driver: Driver) -> int | None:
    return driver.answer.status if driver.answer else None


def _found(driver: Driver) -> str:
    library, hit = driver.library, driver.lookup.hit
    notes = (
        [library.version, library.kind == "compat" and "compat", f"by {hit.step}" if hit else None] if library else []
    )
    return row("driver", f"{library.path} ({', '.join(note for note in notes if note)})" if library else "none")


def _answer(driver: Driver) -> Iterator[str]:
    if status := _status(driver):
        yield row("says", f"cuInit returns error {status}")
