"""Programs and libraries from conda-forge, installed once into the user's cache folder."""

import asyncio
import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from support import needs

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ortkit-tests"


def made_once(name, make):
    """A folder of the cache. Several processes run the tests, and the first that asks makes it."""
    folder = CACHE / re.sub(r"[^\w.]+", "-", name).strip("-")
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            (folder / ".complete").touch()
    return folder


def prefix(*specs, cuda="13.2"):
    return made_once(" ".join(specs), lambda folder: create(folder, *specs, cuda=cuda))


def create(folder, *specs, cuda="13.2"):
    command = [micromamba(), "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge", *specs]
    with FileLock(CACHE / "packages.lock"):  # two at once can spoil micromamba's cache
        result = subprocess.run(command, timeout=1200, env={**os.environ, "CONDA_OVERRIDE_CUDA": cuda})
    if result.returncode:
        needs.success("conda-forge can't be reached", micromamba(), "search", "--channel", "conda-forge", "zlib")
    result.check_returncode()


@functools.cache
def micromamba():
    if shutil.which("micromamba"):
        return shutil.which("micromamba")
    return made_once("micromamba", lambda folder: asyncio.run(_install_without_micromamba(folder))) / "bin/micromamba"


async def _install_without_micromamba(folder):
    import rattler

    records = await rattler.solve(["conda-forge"], ["micromamba"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


def python(version):
    if version == "{}.{}".format(*sys.version_info):
        return Path(sys.executable)
    return prefix(f"python={version}") / "bin/python"


def compiler():
    return shutil.which("cc") or prefix("gcc") / "bin/gcc"


def driver_595():
    """NVIDIA's own user-mode driver, for CUDA 13.2. With no GPU under it, it answers 100."""
    return prefix("cuda-compat=13.2.0") / "cuda-compat"


def driver_575():
    return prefix("cuda-compat=12.9.1", cuda="12.9") / "cuda-compat"


def stub_driver():
    return prefix("cuda-driver-dev_linux-64") / "targets/x86_64-linux/lib/stubs"


def software_vulkan():
    """The variables that give WebGPU a real second device, computed on the CPU by Mesa."""
    folder = prefix("mesa-lavapipe", "libvulkan-loader")
    return {
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
        "LD_LIBRARY_PATH": str(folder / "lib"),
        "VK_DRIVER_FILES": str(folder / "share/vulkan/icd.d/lvp_icd.x86_64.json"),
    }
