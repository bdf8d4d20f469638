"""The doctor, `run` and `Session` on CUDA."""

import json
import sys

import pytest

from support.bed import PLAIN_SCRIPT

pytestmark = pytest.mark.gpu


def test_the_doctor_proves_the_gpu(bed):
    result = bed.run(sys.executable, "-m", "ortkit", "doctor", "--python", bed.python, "--json", "--save", "facts")
    assert json.loads(result.stdout)["verdict"] == "proven", result.stdout
    assert json.loads((bed.folder / "facts").read_text())["facts"]["driver"]["answer"]["gpus"][0]["capability"]


def test_run_leaves_a_program_alone(bed):
    result = bed.run(sys.executable, "-m", "ortkit", "run", "--", bed.python, "-c", PLAIN_SCRIPT)
    assert (result.returncode, result.stdout) == (0, "providers: ['CUDAExecutionProvider', 'CPUExecutionProvider']\n")
    assert result.stderr.split()[-3:] == ["model.onnx", "CUDAExecutionProvider", "CUDAExecutionProvider"]


@pytest.mark.parametrize("arguments", ["device='cuda'", "providers=['CUDAExecutionProvider']", ""])
def test_a_session_runs_there_and_matches_the_cpu(bed, arguments):
    device, providers, matches = bed.evaluate(f"""
        import numpy, onnxruntime, ortkit
        gpu, cpu = ortkit.Session("model.onnx", {arguments}), ortkit.Session("model.onnx", device="cpu")
        random = numpy.random.default_rng(0)
        feed = {{x.name: random.integers(-3, 4, x.shape).astype("float32") for x in gpu.get_inputs()}}
        matches = numpy.allclose(gpu.run(None, feed)[0], cpu.run(None, feed)[0], atol=0.1)
        knows_placement = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")  # from 1.24
        result = gpu.device, list(gpu.placement) if knows_placement else gpu.get_providers()[:1], bool(matches)
    """)
    assert (device, providers, matches) == ("cuda", ["CUDAExecutionProvider"], True)


def test_a_gpu_that_does_not_exist(bed):
    assert bed.session_error("device='cuda:99'") == "no-device"


def test_hidden_gpus(bed, monkeypatch):
    monkeypatch.setitem(bed.variables, "CUDA_VISIBLE_DEVICES", "")
    assert bed.session_error() == "no-device"
    assert bed.session_error("") == "a session on cpu"


def test_asking_leaves_cuda_usable_after_a_fork(bed):
    assert bed.evaluate("""
        import os, ortkit
        available = ortkit.available("cuda")
        if os.fork() == 0:
            os._exit(ortkit.Session("model.onnx", device="cuda").device != "cuda")
        result = [available, os.wait()[1]]
    """) == [True, 0]
