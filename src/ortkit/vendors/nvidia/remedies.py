"""Remedies that take knowledge of NVIDIA's driver, of the hosts that pass a GPU on, and of its wheels."""

from __future__ import annotations

from collections.abc import Callable

from ortkit.records import steps
from ortkit.records.facts import Facts
from ortkit.records.plans import Plan
from ortkit.records.problems import Action, Remedy
from ortkit.util.paths import folder_of
from ortkit.vendors.nvidia import catalog
from ortkit.vendors.nvidia.planning import candidates

WHEEL_PREFIX = "nvidia-"
"""The wheels whose names begin so all install into one folder, `nvidia`."""
WAIT_FOR_THE_GPU = Remedy(
    "Wait for that process, stop it, or use another GPU. To see which it is, and the GPU's compute mode, run:",
    "nvidia-smi",
)
_FREE_MEMORY = Remedy("Free some of it, or use another GPU. To see what holds the memory, run:", "nvidia-smi")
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
    "ubuntu": ("ubuntu-drivers", "install"),
    "debian": ("apt-get", "install", "nvidia-driver"),
    "fedora": ("dnf", "install", "akmod-nvidia", "xorg-x11-drv-nvidia-cuda"),
    "arch": ("pacman", "-S", "nvidia-open"),
}


def _get_gpu(facts: Facts) -> Remedy:
    host = facts.host
    if facts.interpreter.system == "windows":
        return _install_driver(facts)
    if host.colab:
        return Remedy("Choose a GPU under Runtime > Change runtime type. To check, run in a cell:", "!nvidia-smi")
    if host.denied_nodes:
        return Remedy(
            "To join the group that owns it, run this and log in again:",
            steps.Template('sudo usermod -aG "$(stat -c %G {})" "$USER"', host.denied_nodes[:1]),
        )
    if host.container in _CONTAINERS:
        return _CONTAINERS[host.container]
    if host.wsl:
        return Remedy(
            "Install NVIDIA's driver in Windows, never inside WSL. To restart WSL then, run:", "wsl.exe --shutdown"
        )
    if host.slurm:
        on_a_node = steps.doctor(facts)._replace(wrapper=("srun", "--gpus=1"))
        return Remedy("To diagnose a node that has a GPU, run:", on_a_node)
    if host.pci_gpus:
        return _install_driver(facts)
    return Remedy(
        "This machine shows no NVIDIA GPU. To check the environment for one that has, run with its driver and GPU:",
        steps.doctor(facts, "--assume-driver", "580", "--assume-gpu", "8.9"),
    )


def _install_driver(facts: Facts) -> Remedy:
    host = facts.host
    if facts.interpreter.system == "windows":
        return Remedy("Install a current driver from https://www.nvidia.com/drivers. To check it, run:", "nvidia-smi")
    if host.distribution in _DRIVER_INSTALLS and not (host.container or host.wsl):
        install = steps.as_root(facts, *_DRIVER_INSTALLS[host.distribution])
        return Remedy("To install a current driver, run this and reboot:", install)
    return Remedy("Install a current NVIDIA driver on the host, and reboot. To check it, run:", "nvidia-smi")


def _reset_driver(facts: Facts) -> Remedy:
    if facts.interpreter.system == "windows":
        return Remedy("Restart Windows. To check the driver then, run:", "nvidia-smi")
    return Remedy(
        "Reboot the host or, once no program uses the GPU, run there:",
        steps.as_root(facts, "modprobe", "-r", "nvidia_uvm"),
        steps.as_root(facts, "modprobe", "nvidia_uvm"),
    )


def _start_fabric_manager(facts: Facts) -> Remedy:
    if facts.interpreter.system != "linux":
        return _reset_driver(facts)
    return Remedy(
        "Fabric Manager must be installed, in exactly the driver's version. To start it, run:",
        steps.as_root(facts, "systemctl", "restart", "nvidia-fabricmanager"),
    )


def _set_driver_library_aside(facts: Facts) -> Remedy:
    driver = facts.driver
    if facts.interpreter.system == "windows" or driver is None or driver.library is None:
        return _install_driver(facts)
    if "libcuda" in (facts.interpreter.ld_preload or ""):
        return Remedy("LD_PRELOAD loads it. To stop that, run:", steps.SetVariable("LD_PRELOAD", ""))
    path, folder = driver.library.path, folder_of(driver.library.path)
    if driver.reached_from:
        unset = steps.take_off_path(facts, *driver.reached_from, folder)
        return Remedy("To take its folder off this shell's path, run:", unset)
    # ldconfig finds a library by its content, so the real file must get a name that it passes over.
    mv = " ".join(steps.as_root(facts, "mv").words)
    move = steps.Template(mv + ' "$(readlink -f {})" {}', (path, f"{folder}/disabled-libcuda"))
    return Remedy("To set that library aside, run:", move, steps.as_root(facts, "ldconfig"))


ACTIONS: dict[Action, Callable[[Facts], Remedy]] = {
    Action.GET_GPU: _get_gpu,
    Action.WAIT_FOR_GPU: lambda facts: WAIT_FOR_THE_GPU,
    Action.FREE_GPU_MEMORY: lambda facts: _FREE_MEMORY,
    Action.INSTALL_DRIVER: _install_driver,
    Action.RESET_DRIVER: _reset_driver,
    Action.SET_DRIVER_LIBRARY_ASIDE: _set_driver_library_aside,
    Action.START_FABRIC_MANAGER: _start_fabric_manager,
}


def for_a_system_without_wheels(facts: Facts) -> Remedy | None:
    """Returns the remedy for a system that the CUDA build is not published for, or None if it is."""
    system = facts.interpreter.system
    if facts.host.jetson:
        return Remedy(
            "Jetson has builds of its own, one for each JetPack. To see which JetPack this is, run:",
            "cat /etc/nv_tegra_release",
        )
    if system == "macos":
        return Remedy(
            "A Mac has no CUDA. To try Core ML instead, run:", steps.doctor(facts._replace(provider="coreml"))
        )
    if candidates.for_this_system(facts):
        return None
    if system == "windows":
        return Remedy(
            "The wheels are for the 64-bit x86 Python. To install that, run:", "winget install Python.Python.3.12"
        )
    return Remedy(
        "The wheels need a system with a recent glibc. To work in a container that has one, run:",
        "docker run --rm -it --gpus all python:3.12 bash",
    )


def why_nothing_fits(facts: Facts) -> str:
    """Returns the reason to give when there is no plan, whichever constraint is relaxed."""
    here = facts.interpreter
    if facts.host.jetson:
        return "Jetson has builds of its own, one for each JetPack; the published wheels are not for it."
    if not candidates.for_this_platform(facts):
        libc = " without glibc" if here.system == "linux" and not here.glibc else ""
        return f"onnxruntime-gpu has no wheel for {here.platform}{libc}."
    return "No released wheel supports this hardware. --format source shows how to build one."


def wheel_titles(plan: Plan) -> dict[str, str]:
    """Returns what to call each of NVIDIA's wheels in the advice for this plan."""
    cuda = (plan.needs and plan.needs.cuda_major) or 0
    return {
        family.wheel(cuda): f"the CUDA {cuda} libraries" if family.product == "cuda" else family.title
        for family in catalog.FAMILIES.values()
    }


def conda_specs(plan: Plan) -> tuple[str, ...]:
    """Returns the specs that choose conda-forge's build for the plan's CUDA, if it has one."""
    cuda = plan.needs and plan.needs.cuda_major
    return ("onnxruntime=*=*cuda*", f"cuda-version={cuda}.*") if cuda else ()
