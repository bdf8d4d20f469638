"""Calibration on a real GPU. As in test_cuda.py, the ONNX Runtime of the tests' own Python is used if it has one."""

import importlib.util
import os
import sys
from pathlib import Path

import onnx
import pytest

from support import networks
from support.bed import ROOT, SOUND_13, Bed
from support.gpu import NEEDS_A_GPU
from support.quantizing import HELPERS

pytestmark = NEEDS_A_GPU


def test_ranges_from_cuda_are_close_to_the_cpu_s(tmp_path):
    if importlib.util.find_spec("onnxruntime"):
        bed = Bed(tmp_path)
        bed.python, bed.variables = Path(sys.executable), dict(os.environ)
    else:
        bed = Bed.with_uv(tmp_path, *SOUND_13, "onnx", "tqdm")
    bed.variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests"), bed.variables.get("PYTHONPATH")]))
    onnx.save(networks.cnn(), bed.folder / "cnn.onnx")
    code = """
pairs = [
    [saved_ranges("cnn.onnx", networks.images(8), method=method, device=device) for device in ("cuda", "cpu")]
    for method in ("minmax", "percentile")
]
result = ortkit.quantize("cnn.onnx", "out.onnx", networks.images(2), max_memory="8G").device, pairs
"""
    device, pairs = bed.evaluate(HELPERS + code)
    assert device == "cuda"
    for on_the_gpu, on_the_cpu in pairs:  # TF32 keeps 10 bits
        assert on_the_gpu == {name: pytest.approx(ends, rel=0.02, abs=0.01) for name, ends in on_the_cpu.items()}
