"""Calibration on CUDA."""

import onnx
import pytest

from support import networks
from support.quantizing import HELPERS

pytestmark = pytest.mark.gpu


def test_ranges_from_cuda_are_close_to_the_cpu_s(bed):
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
