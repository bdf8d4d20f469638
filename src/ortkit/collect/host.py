"""What the kernel and the surroundings say about GPUs. Nothing here calls the driver."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Mapping

from ortkit.native.loader import names_in
from ortkit.records.machine import Host

_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_PCI, _GPUS = "sys/bus/pci/devices", "proc/driver/nvidia/gpus"
_GPU_NODE = re.compile(r"nvidia\d+|nvgpu|nvhost-gpu")
_CONTAINER_VARIABLES = {"KUBERNETES_SERVICE_HOST": "kubernetes", "SINGULARITY_CONTAINER": "apptainer"}
_CONTAINER_FILES = {".singularity.d": "apptainer", "run/.containerenv": "podman", ".dockerenv": "docker"}


def read_host(root: str = "/", variables: Mapping[str, str] = os.environ) -> Host:
    def text(*path: str) -> str:
        try:
            with open(os.path.join(root, *path), encoding="utf-8", errors="replace") as file:
                return file.read(1 << 16)
        except OSError:
            return ""

    def exists(path: str) -> bool:
        return os.path.exists(os.path.join(root, path))

    def listed(path: str) -> list[str]:
        return sorted(names_in(os.path.join(root, path)))

    def held_by(address: str) -> str:
        link = os.path.join(root, _PCI, address, "driver")
        return os.path.basename(os.readlink(link)) if os.path.islink(link) else "no driver"

    common = Host(
        home=os.path.expanduser("~"),
        user=_user(variables),
        login=variables.get("SUDO_USER") or variables.get("USER") or variables.get("LOGNAME", ""),
        visible_devices=variables.get("CUDA_VISIBLE_DEVICES"),
        ortkit=_own_command(variables),
    )
    if sys.platform == "win32":
        return common
    nodes = gpu_nodes(root)
    containers = [kind for name, kind in _CONTAINER_VARIABLES.items() if name in variables]
    containers += [kind for path, kind in _CONTAINER_FILES.items() if exists(path)]
    return common._replace(
        distribution=_first(r"""(?m)^ID=["']?([\w.-]+)""", text("etc/os-release")) or "",
        container=next(iter(containers), None),
        wsl="microsoft" in text("proc/sys/kernel/osrelease").lower(),
        colab="COLAB_RELEASE_TAG" in variables or "COLAB_GPU" in variables,
        slurm="SLURM_JOB_ID" in variables or "SLURM_CONF" in variables or exists("etc/slurm/slurm.conf"),
        jetson=exists("etc/nv_tegra_release"),
        device_nodes=tuple(nodes),
        denied_nodes=tuple(node for node in nodes if not os.access(node, os.R_OK | os.W_OK)),
        pci_gpus=tuple(
            f"{address} ({held_by(address)})"
            for address in listed(_PCI)
            if text(_PCI, address, "vendor").strip() == _NVIDIA_VENDOR
            and text(_PCI, address, "class").startswith(_DISPLAY_CLASS)
        ),
        kernel_driver=_first(r"NVRM version:.*?\s(\d{3,}\.\d+(?:\.\d+)?)\s", text("proc/driver/nvidia/version")),
        kernel_gpus=tuple(_first(r"Model:\s*(.+)", text(_GPUS, gpu, "information")) or gpu for gpu in listed(_GPUS)),
    )


def _own_command(variables: Mapping[str, str]) -> tuple[str, ...]:
    name, beside = "ortkit.exe" if sys.platform == "win32" else "ortkit", os.path.dirname(sys.executable)
    if any(os.access(os.path.join(folder, name), os.X_OK) for folder in os.get_exec_path(variables) if folder):
        return ("ortkit",)
    script = os.path.join(beside, name)
    return (script,) if os.access(script, os.X_OK) else (sys.executable, "-m", "ortkit")


def gpu_nodes(root: str = "/") -> list[str]:
    devices = os.path.join(root, "dev")
    return [os.path.join(devices, name) for name in sorted(names_in(devices)) if _GPU_NODE.fullmatch(name)]


def _first(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text)
    return match[1].strip() if match else None


def _user(variables: Mapping[str, str]) -> str:
    if sys.platform != "win32":
        import pwd

        with contextlib.suppress(KeyError):  # a container's user may have no entry
            return pwd.getpwuid(os.getuid()).pw_name
    return variables.get("USER") or variables.get("USERNAME", "")
