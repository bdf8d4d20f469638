"""Decides what `auto` means on this machine, without starting CUDA in this process."""

from __future__ import annotations

import os
import sys
from typing import Any

from ortkit.catalog.providers import DEVICES, Device, device_named
from ortkit.collect.host import read_host
from ortkit.collect.loader import loader_for
from ortkit.errors import DeviceError
from ortkit.runtime.loading import import_onnxruntime
from ortkit.runtime.preflight import Preflight
from ortkit.runtime.process import can_spawn, initial_variables, this_process
from ortkit.standalone import providers
from ortkit.vendors.nvidia.binaries import needs_device_nodes
from ortkit.vendors.nvidia.collect.driver import ask_driver, find_driver

_DRIVER_SECONDS = 20
_NO_GPU_STATUSES = (None, 34, 100)


def choose() -> Device:
    has_nvidia = has_nvidia_gpu()
    try:
        ort = import_onnxruntime()
    except DeviceError:
        return DEVICES["cuda" if has_nvidia else "cpu"]  # asking for it gives the findings that suit the machine
    offered = ort.get_available_providers()
    if has_nvidia and DEVICES["cuda"].provider in offered:
        return DEVICES["cuda"]
    return _another_gpu(ort, offered) or DEVICES["cuda" if has_nvidia else "cpu"]


def has_nvidia_gpu() -> bool:
    """Tells whether this process is meant to have one. A GPU with a broken driver counts; a hidden one does not."""
    host = read_host()
    if host.hides_gpus or (host.slurm and host.denied_nodes == host.device_nodes):
        return False
    if host.device_nodes:
        return True
    interpreter = this_process()
    loader = loader_for(interpreter)
    library = find_driver(loader).library
    if library and library.kind == "driver" and (host.wsl or not can_spawn(sys.executable)):
        return True
    if (
        library
        and library.kind != "stub"
        and can_spawn(sys.executable)
        and not needs_device_nodes(loader.open(library.path))
    ):
        answer = ask_driver(sys.executable, library.path, _DRIVER_SECONDS, initial_variables(interpreter))
        if answer.gpus or answer.ending != "finished" or answer.status not in (0, *_NO_GPU_STATUSES):
            return True
    return host.container is None and any("vfio" not in card for card in host.pci_gpus)


def _another_gpu(ort: Any, offered: list[str]) -> Device | None:
    for device in DEVICES.values():
        if device.device_node and device.provider in offered and os.path.exists(device.device_node):
            return device
    if _plugins_may_offer_a_gpu() and not Preflight(DEVICES["webgpu"]).is_in_doubt:
        providers.register_plugins(ort, None)
    gpus = (found for found in providers.plugin_devices(ort) if found.device.type.name == "GPU")
    return next((device_named(gpu.ep_name) for gpu in gpus), None)


def _plugins_may_offer_a_gpu() -> bool:
    """Tells whether the plugins are worth loading. WebGPU's offers only hardware that ONNX Runtime has found itself."""
    from ortkit.runtime import ort_compat

    plugins = {module.replace("_", "-") for module in providers.installed_plugins(sys.path)}
    return ort_compat.may_have_found_a_gpu() if plugins == {DEVICES["webgpu"].package} else bool(plugins)
