"""The environment in which these tests use CUDA. See docs/hardware.md."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from support import setups
from support.bed import CUDNN_9_FOR_12, ROOT, SOUND_13, Bed, run
from support.binding import TOOLS

ASK_THE_DRIVER = """
import json
from ortkit.standalone import driver
answer = {}
driver.run({"library": "libcuda.so.1"}, answer.update)
print(json.dumps(answer))
"""
DRIVER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_VISIBLE_DEVICES", "SIM_DEVICES")


@pytest.fixture(scope="module")
def bed(request, tmp_path_factory):
    """Yield a new environment, on the machine's GPU or else on the simulator. The GPU report uses its own Python."""
    folder = tmp_path_factory.mktemp("gpu")
    driver = json.loads(run(sys.executable, "-c", ASK_THE_DRIVER, variables=os.environ, check=True).stdout)
    if os.environ.get("ORTKIT_TEST_OWN_PYTHON"):
        request.node.add_marker("hardware")
        bed = _own_python(folder, driver)
    elif driver.get("gpus"):
        request.node.add_marker("hardware")
        bed = _on_the_gpu(folder, driver)
    else:
        bed = _on_the_simulator(folder)
    path = [ROOT / "src", ROOT / "tests", *bed.variables.get("PYTHONPATH", "").split(":")]
    bed.variables["PYTHONPATH"] = ":".join(os.path.abspath(entry) for entry in path if entry)
    yield bed
    shutil.rmtree(folder, ignore_errors=True)


def _own_python(folder, driver):
    if not driver.get("gpus"):
        pytest.skip("there is no NVIDIA GPU")
    bed = Bed(folder)
    bed.python = Path(sys.executable)
    bed.variables = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # or JAX takes most of the GPU's memory
    return bed


def _on_the_gpu(folder, driver):
    oldest_gpu = min(float(gpu["capability"]) for gpu in driver["gpus"])
    if float(driver["cuda"]) < 13 or oldest_gpu < 7.5:
        pytest.skip("this GPU or its driver is too old for CUDA 13 (tools/gpu_report.py can test it)")
    bed = Bed.with_uv(folder, *SOUND_13, *TOOLS, "torch==2.13.0", "cupy-cuda13x==14.2.0")
    bed.variables.update({name: os.environ[name] for name in DRIVER_VARIABLES if name in os.environ})
    return bed.with_wheels_on_path()


def _on_the_simulator(folder):
    from support.cudasim import cuda_bed  # it needs more than a GPU host has

    bed = cuda_bed(folder, setups.IN_GPU_TESTS.release).with_simulator(SIM_DEVICES=2)
    return bed.uninstall("nvidia-cudnn-cu13").install(CUDNN_9_FOR_12)  # PyTorch's would be a finding of the doctor
