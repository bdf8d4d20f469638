"""How each kind of host gets a GPU, or gets its driver going again."""

from __future__ import annotations

from collections.abc import Iterator

from ortkit.catalog import devices
from ortkit.records.facts import Facts
from ortkit.remedies import cli_lines
from ortkit.rules.evidence import Remedy, row
from ortkit.util.text import listing

_TOOLKIT = (
    "The host needs NVIDIA's Container Toolkit, and the container must be started with the GPU. To try, run there:"
)
_CONTAINERS = {
    "docker": Remedy(_TOOLKIT, "docker run --rm --gpus all ubuntu nvidia-smi"),
    "podman": Remedy(_TOOLKIT, "podman run --rm --device nvidia.com/gpu=all ubuntu nvidia-smi"),
    "apptainer": Remedy(
        "Start the container with --nv. To try, run on the host:", "apptainer exec --nv docker://ubuntu nvidia-smi"
    ),
    "kubernetes": Remedy(
        "Give the pod a limit of nvidia.com/gpu: 1. To see which nodes have one, run:",
        "kubectl describe nodes | grep -E '^Name:|nvidia.com/gpu'",
    ),
}
_DRIVER_INSTALLS = {
    "ubuntu": "ubuntu-drivers install",
    "debian": "apt-get install nvidia-driver",
    "fedora": "dnf install akmod-nvidia xorg-x11-drv-nvidia-cuda",
    "arch": "pacman -S nvidia-open",
}


def sudo(facts: Facts) -> str:
    return "" if facts.host.user == "root" else "sudo "


def evidence(facts: Facts) -> Iterator[str]:
    host = facts.host
    if host.kernel_driver:
        yield row(
            "kernel",
            f"driver {host.kernel_driver}" + (f", with {listing(host.kernel_gpus)}" if host.kernel_gpus else ""),
        )
    if not host.wsl and facts.interpreter.system != "windows":
        yield row("pci", listing(host.pci_gpus) or "no NVIDIA card")
    if host.container and not host.device_nodes and not facts.assumes_hardware:
        yield row("note", "in an image build, --assume-driver and --assume-gpu describe the machine that will run it")
    if host.denied_nodes:
        yield row("denied", f"this user may not open {listing(host.denied_nodes)}")
    if host.visible_devices is not None:
        yield row("set", f"CUDA_VISIBLE_DEVICES={cli_lines.of(facts).quote(host.visible_devices)}")


def reason(facts: Facts) -> str:
    """The end of a sentence that says that no GPU was found."""
    host = facts.host
    if host.colab:
        return ": this Colab runtime has no GPU"
    if host.container and not host.device_nodes:
        return ": this container was started without a GPU"
    return ": Windows passes none to WSL" if host.wsl else ""


def get_a_gpu(facts: Facts) -> Remedy:
    host = facts.host
    if not devices.named(facts.provider).libraries:
        advice = "Install the device's driver; WebGPU needs its Vulkan part too. To check again, run:"
        return Remedy(advice, cli_lines.doctor(facts))
    if facts.interpreter.system == "windows":
        return install_driver(facts)
    if host.colab:
        return Remedy("Choose a GPU under Runtime > Change runtime type. To check, run in a cell:", "!nvidia-smi")
    if host.denied_nodes:
        node = cli_lines.of(facts).quote(host.denied_nodes[0])
        return Remedy(
            "To join the group that owns it, run this and log in again:",
            f'sudo usermod -aG "$(stat -c %G {node})" "$USER"',
        )
    if host.container in _CONTAINERS:
        return _CONTAINERS[host.container]
    if host.wsl:
        return Remedy(
            "Install NVIDIA's driver in Windows, never inside WSL. To restart WSL then, run:", "wsl.exe --shutdown"
        )
    if host.slurm:
        return Remedy("To diagnose a node that has a GPU, run:", f"srun --gpus=1 {cli_lines.doctor(facts)}")
    if host.pci_gpus:
        return install_driver(facts)
    return Remedy(
        "This machine shows no NVIDIA GPU. To check the environment for one that has, run with its driver and GPU:",
        cli_lines.doctor(facts, "--assume-driver", "580", "--assume-gpu", "8.9"),
    )


def install_driver(facts: Facts) -> Remedy:
    host = facts.host
    if facts.interpreter.system == "windows":
        return Remedy("Install a current driver from https://www.nvidia.com/drivers. To check it, run:", "nvidia-smi")
    if host.distribution in _DRIVER_INSTALLS and not (host.container or host.wsl):
        return Remedy(
            "To install a current driver, run this and reboot:", sudo(facts) + _DRIVER_INSTALLS[host.distribution]
        )
    return Remedy("Install a current NVIDIA driver on the host, and reboot. To check it, run:", "nvidia-smi")


def reset_driver(facts: Facts) -> Remedy:
    if facts.interpreter.system == "windows":
        return Remedy("Restart Windows. To check the driver then, run:", "nvidia-smi")
    return Remedy(
        "Reboot the host or, once no program uses the GPU, run there:",
        f"{sudo(facts)}modprobe -r nvidia_uvm && {sudo(facts)}modprobe nvidia_uvm",
    )


def remedy_for(code: str, facts: Facts) -> Remedy:
    if code == "driver-not-ready" and facts.interpreter.system == "linux":
        return Remedy(
            "Fabric Manager must be installed, in exactly the driver's version. To start it, run:",
            f"{sudo(facts)}systemctl restart nvidia-fabricmanager",
        )
    if code in ("driver-too-old", "driver-compat-mismatch", "driver-is-stub"):
        return install_driver(facts)
    return get_a_gpu(facts) if code in ("no-device", "no-driver") else reset_driver(facts)
