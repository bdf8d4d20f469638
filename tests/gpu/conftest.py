"""The environment in which these tests use CUDA. See docs/hardware.md."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

from ortkit.collect.child import run_job
from support.bed import CUDNN_9_FOR_12, ROOT, SOUND_13, Bed
from support.binding import TOOLS


@pytest.fixture(scope="session")
def has_gpu():
    """Return whether this process's driver lists a GPU, real or simulated."""
    return bool(run_job(sys.executable, "driver", {"library": "libcuda.so.1"}, seconds=120).fields.get("gpus"))


@pytest.fixture(scope="module")
def bed(has_gpu, tmp_path_factory):
    """Yield the tests' own Python if it has ONNX Runtime, and else a new environment, on the GPU or the simulator."""
    folder = tmp_path_factory.mktemp("gpu")
    if importlib.util.find_spec("onnxruntime"):
        if not has_gpu:
            pytest.skip("this Python has ONNX Runtime, but neither an NVIDIA GPU nor the simulator")
        bed = _own_python(folder)
    elif has_gpu:
        bed = Bed.with_uv(folder, *SOUND_13, *TOOLS, "torch>=2.11", "cupy-cuda13x").with_wheels_on_path()
    else:
        from support.cudasim import cuda_bed  # it needs more than a GPU host has

        bed = cuda_bed(folder, "1.23.2").with_simulator(SIM_DEVICES=2)  # tests/beds/test_gpu_report.py has 1.32.0
        bed.uninstall("nvidia-cudnn-cu13").install(CUDNN_9_FOR_12)  # PyTorch's would be a finding of the doctor
    path = [ROOT / "src", ROOT / "tests", *bed.variables.get("PYTHONPATH", "").split(":")]
    bed.variables["PYTHONPATH"] = ":".join(os.path.abspath(entry) for entry in path if entry)
    yield bed
    shutil.rmtree(folder, ignore_errors=True)


def _own_python(folder):
    bed = Bed(folder)
    bed.python = Path(sys.executable)
    bed.variables = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # or JAX takes most of the GPU's memory
    return bed
