"""Runs every collector on an interpreter, and returns the facts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ortkit.catalog.providers import Device, library_file, parse_device
from ortkit.collect import packages, repairs
from ortkit.collect.build import read_build
from ortkit.collect.host import read_host
from ortkit.collect.interpreter import DEFAULT_SECONDS, Target
from ortkit.collect.loader import loader_for
from ortkit.native.dependencies import Dependencies
from ortkit.native.loader import Loader
from ortkit.records.codec import decode
from ortkit.records.facts import Facts, Probe
from ortkit.records.machine import Driver
from ortkit.records.packages import Interpreter
from ortkit.standalone.providers import installed_plugins
from ortkit.util.jobs import run_job
from ortkit.vendors.nvidia.collect.copies import cudnn_targets, find_copies
from ortkit.vendors.nvidia.collect.driver import ask_driver, find_driver
from ortkit.vendors.nvidia.collect.needs import follow_needs


def gather(target: Target, provider: str | Device, probe: bool = True, seconds: float = DEFAULT_SECONDS) -> Facts:
    interpreter = target.describe(seconds)
    interpreter = interpreter._replace(loaded=(*interpreter.loaded, *target.preload))
    device = provider if isinstance(provider, Device) else parse_device(provider, installed_plugins(interpreter.path))
    loader = loader_for(interpreter)
    facts = Facts(
        provider=device.name,
        device_id=device.number or 0,
        interpreter=interpreter,
        host=read_host(),
        distributions=packages.read_all(interpreter),
        build=read_build(interpreter, loader, device),
        unfinished_repair=repairs.unfinished_repair(interpreter),
        stale_constraint=repairs.stale_constraint(interpreter),
    )
    if device.needs_cuda_libraries and interpreter.has_known_loader:
        driver = find_driver(loader)
        if probe and driver.library:
            driver = driver._replace(answer=ask_driver(target.python, driver.library.path, seconds, target.variables))
        facts = facts._replace(driver=driver)
    if probe and _is_worth_probing(interpreter, facts.driver):
        result = _probe(target, probe_request(target, device, facts), seconds)
        facts = facts._replace(probe=result)
        # Start-up hooks and imports load libraries too, and those come first in every later search.
        loader = loader_for(interpreter._replace(loaded=(*interpreter.loaded, *result.loaded)))
        if result.ending == "crashed" and not (facts.driver and facts.driver.library is None):
            facts = facts._replace(distributions=packages.read_all(interpreter, hash_binaries=True))
    return _with_libraries(facts, loader, device) if interpreter.has_known_loader else facts


def _is_worth_probing(interpreter: Interpreter, driver: Driver | None) -> bool:
    """Tells whether to probe: not if a script hides a package, and not if the driver has hung or crashed already."""
    if driver and driver.answer and driver.answer.ending != "finished":
        return False
    shadowed = any(module.kind == "file" for module in interpreter.modules if module.name in ("onnxruntime", "numpy"))
    return interpreter.module("onnxruntime") is not None and not shadowed


def probe_request(target: Target, device: Device, facts: Facts) -> dict[str, Any]:
    settings = {"device_id": device.number} if device.number else {}  # naming the default, 0, draws a warning
    driver = facts.driver
    has_started = driver and driver.answer and driver.answer.status == 0
    return {
        **target.request(),
        "providers": [(name, settings) for name in device.providers],
        "libraries": [library_file(name, facts.interpreter.system) for name in device.libraries],
        "preload": target.preload,
        "driver": driver.library.path if has_started and driver and driver.library else None,
    }


def _probe(target: Target, request: Mapping[str, Any], seconds: float) -> Probe:
    outcome = run_job(target.python, "probe", request, seconds, target.variables)
    known = {"stage": "start", "error": outcome.death, **outcome.fields}
    return decode(Probe, {**known, "ending": outcome.ending, "log": outcome.log})


def _with_libraries(facts: Facts, loader: Loader, device: Device) -> Facts:
    """Returns the facts with the search for each library that the build opens, and the other copies of those."""
    build = facts.build
    extension = loader.try_open(build.extension or "") if build else None
    dependencies = Dependencies(loader, [extension] if extension else [], "import")
    providers = []
    if build and build.needs:
        providers = [loader.open(path) for path in build.providers]
        for provider in providers:
            dependencies.follow(provider, "load")
        follow_needs(dependencies, providers[-1], build.needs)
    facts = facts._replace(lookups=tuple(dependencies.lookups.values()), shortfalls=tuple(dependencies.shortfalls))
    if not device.needs_cuda_libraries:
        return facts
    copies = find_copies(facts.interpreter, loader, providers)
    return facts._replace(copies=copies, cudnn_targets=cudnn_targets(loader, facts.lookups))
